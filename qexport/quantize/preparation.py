"""From the imported model to what is lowered. The whole model is quantized first, and then cut."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from qexport.errors import QexportError
from qexport.ir.arrays import Array, Floats
from qexport.ir.graph import Graph, Node
from qexport.ir.program import Program
from qexport.lower import InputFormat
from qexport.options import QuantizeOptions
from qexport.quantize.bits import Widths
from qexport.quantize.cut import Cut
from qexport.quantize.measure import Trial
from qexport.quantize.samples import checked, thinned
from qexport.quantize.start import Start
from qexport.real.model import RealModel


@dataclass(frozen=True)
class Prepared:
    """What lowering needs."""

    model: RealModel
    formats: Sequence[InputFormat | None]
    approximated: frozenset[str] = frozenset()
    trial: Trial | None = None

    def measured(self, program: Program) -> Program:
        """The lowered program, with its error on the calibration samples in its notes."""
        if not self.trial:
            return program
        return replace(program, notes=program.notes | {"calibration": self.trial.summary(program)})


def prepare(
    model: RealModel,
    formats: Sequence[InputFormat | None],
    samples: Sequence[Array] | None,
    options: QuantizeOptions,
    *,
    first: str | None = None,
    last: str | None = None,
    logits: bool = False,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Prepared:
    """`formats` and `samples` are of the whole model's inputs, whichever part is built."""
    widths, float_cut = Widths(model, options), Cut.of(model, first, last, logits)
    if samples is None:
        if options != QuantizeOptions():
            raise QexportError("bit widths apply to calibrated layers: pass --calibrate FILE with samples.")
        start = Start.of(float_cut, formats, grids={})
        return Prepared(start.model, start.formats)

    # Imported late, so that builds with no samples start sooner.
    from qexport.quantize.calibrate import Calibration
    from qexport.quantize.inputs import encoded, input_format, input_value

    graph, samples = model.graph, checked(model.graph, samples)
    inputs = zip(graph.inputs, formats, samples, strict=True)
    chosen = [input_format(graph, node, given, values, widths.of([node])) for node, given, values in inputs]
    samples = thinned(graph, samples)
    codes = [encoded(values, form) for values, form in zip(samples, chosen, strict=True)]

    arriving = list(map(input_value, graph.inputs, codes, chosen))
    calibration = Calibration(widths, progress, watched=set(float_cut.exits))
    quantized = replace(model, graph=calibration.quantized(graph, arriving, samples))

    start = Start.of(Cut.of(quantized, first, last, logits), chosen, calibration.grids)
    layers = {node.layer for node in start.model.graph.nodes if node.inputs}
    expected = [_value_of(node, calibration.floats) for node in float_cut.outputs]
    errors = [error for error in calibration.errors if error.name in layers]
    trial = Trial(start.codes(codes), expected, errors, classifies=last is None and _classifies(graph))
    return Prepared(start.model, start.formats, frozenset(calibration.approximated & layers), trial)


def _classifies(graph: Graph[Node]) -> bool:
    """Its first output is a vector of scores, and not a reconstruction of its input."""
    scores = graph.outputs[0]
    return len(scores.shape) == 1 and scores.size not in (1, graph.inputs[0].size)


def _value_of(node: Node, known: Mapping[Node, Floats]) -> Floats:
    """Logits can pass through a few reshapes that the whole model applies to its probabilities."""
    return known[node] if node in known else node.op.evaluate(_value_of(node.inputs[0], known))
