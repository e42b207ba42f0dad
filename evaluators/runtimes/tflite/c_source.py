"""The C and C++ files that put a .tflite file into a microcontroller's firmware."""

from math import prod

from ai_edge_litert import schema_py_generated as schema
from jinja2 import Environment, PackageLoader, StrictUndefined

from evaluators.runtimes.tflite.footprint import arena_bytes
from evaluators.runtimes.tflite.operators import OPERATORS
from evaluators.runtimes.tflite.program import Program

_FILES = ("model_data.h", "model_data.c", "model_ops.h", "model_runner.cc", "example.c")
_BYTES_PER_LINE = 16


def c_files(file: bytes, program: Program) -> dict[str, bytes]:
    graph = schema.Model.GetRootAs(file).Subgraphs(0)
    source, result = graph.Tensors(graph.Inputs(0)), graph.Tensors(graph.Outputs(0))
    _, height, width, channels = program.tensors[0].shape
    lines = (file[at : at + _BYTES_PER_LINE] for at in range(0, len(file), _BYTES_PER_LINE))
    facts = {
        "size": len(file),
        "lines": ["0x" + line.hex(" ").replace(" ", ", 0x") for line in lines],
        "arena_bytes": arena_bytes(program),
        "height": height,
        "width": width,
        "channels": channels,
        "outputs": prod(program.tensors[program.operators[-1].output].shape),
        "is_int8": program.is_int8,
        "methods": [OPERATORS[name].micro_method for name in program.operator_names()],
    }
    if program.is_int8:
        grids = {"INPUT": source.Quantization(), "OUTPUT": result.Quantization()}
        facts["grids"] = {name: (grid.Scale(0), grid.ZeroPoint(0)) for name, grid in grids.items()}
    templates = Environment(
        loader=PackageLoader(__package__),
        undefined=StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
    )
    return {name: templates.get_template(f"{name}.jinja").render(facts).encode() for name in _FILES}
