"""Writing a whole model to a file."""

from __future__ import annotations

import re
import shutil
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pyomo_dro.backends import highs
from pyomo_dro.backends.mosek import MosekModel
from pyomo_dro.errors import UnsupportedModelError
from pyomo_dro.plugin.compiled import CompiledModel
from pyomo_dro.program import Equal, NonNegative, Program
from pyomo_dro.program.conic import only_cones
from pyomo_dro.solving import Problem

LINEAR, CONIC = (".lp", ".mps"), (".cbf", ".ptf")
MISREAD = re.compile(
    r"[\d.(),]|inf|nan|e\d|(e|min|max|minimi[sz]e|maximi[sz]e|minimum|maximum|subject|such|to|that|s\.?t\.?|bounds?|free"
    r"|bin|binary|binaries|gen|generals?|int|integers?|semis?|sos|lazy|user|end|obj|rhs|name|ranges|marker)$",
    re.IGNORECASE,
)
"""Names that a reader would take for a number or a keyword."""


def export(model: Any, path: str | PathLike[str]) -> dict[str | int, Any]:
    """Write all of `model`, with its blocks written out, or raise an error and write nothing.

    Parameters
    ----------
    model
        A model that ``SolverFactory("dro")`` takes. It is left unchanged.
    path
        Its suffix chooses the format: ".lp" or ".mps" for a linear model, ".cbf" or ".ptf" for any. The last two
        need the package mosek, but no licence.

    Returns
    -------
    The model's variables by their names in the file; for CBF, which has no names, by their positions.
    """
    suffix = Path(path).suffix.lower()
    if suffix not in LINEAR + CONIC:
        raise ValueError(f"The file's name must end in one of {list(LINEAR + CONIC)}, but is {str(path)!r}.")
    compiled = CompiledModel(model)
    program, maximise = _whole(compiled.problem), compiled.user.sense < 0
    variables = {k: slot for k, slot in enumerate(compiled.inputs.slots) if k not in compiled.inputs.derived}
    with TemporaryDirectory() as folder:
        draft = str(Path(folder, "model" + suffix))
        if suffix in CONIC:
            task = MosekModel(program)
            names = _names(variables, task.conic.size)
            task.write(draft, names, maximise)
        elif program.squares.size or not all(isinstance(f, Equal | NonNegative) for f in program.constraints):
            raise UnsupportedModelError(f"The model is not linear, so {suffix} cannot hold it: write .cbf or .ptf.")
        else:
            if offset := float(program.objective.constants()[0]):  # readers disagree about a bare constant
                program.objective += offset * (program.variables(lower=1.0, upper=1.0) - 1)
            names = _names(variables, program.size)
            highs.write(program, draft, names, maximise)
        shutil.copyfile(draft, path)
    return {k if suffix == ".cbf" else names[k]: variable for k, variable in variables.items()}


def _whole(problem: Problem) -> Program:
    program = problem.core.copy()
    for risk in problem.risks:
        try:
            program.add(NonNegative(risk.output - risk.generator.all_rows(program)))
        except UnsupportedModelError as error:
            raise UnsupportedModelError(f"{risk.name!r} cannot be written to a file: {error}") from None
    return only_cones(program)


def _names(variables: dict[int, Any], count: int) -> list[str]:
    """Distinct names that every format reads as one word, whatever text an index holds."""
    names: dict[str, None] = {}
    for column in range(count):
        name = variables[column].name if column in variables else f"auxiliary({column})"
        name = re.sub(r"[^A-Za-z0-9_.,()]", "_", name.replace("[", "(").replace("]", ")").replace("'", ""))[:200]
        name = "_" + name if MISREAD.match(name) else name
        while name in names:
            name += f"_{column}"
        names[name] = None
    return list(names)
