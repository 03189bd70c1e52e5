"""Adding up many weighted bits in few LUTs.

A carry chain spends a LUT on each place, and a plain adder uses two of its six inputs. Here one operand
is a row of small tables instead: five bits in, their weighted sum out, inside the chain's own LUTs. So
three LUTs remove five bits from the heap, where plain adders remove three.

The other operand has to be plain wires: a lane, which adds one row after another. A tall heap runs
several lanes side by side, and their results make the next, lower heap.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from qexport.unroll.digits import LUTS_PER_BIT, luts_per_bit, odd_part, signed_digits, trailing_zeros
from qexport.verilog.netlist import LUT_INPUTS, ONE, ZERO, Bit, Bits, add, deepest, look_up, padded

_TABLE_INPUTS = LUT_INPUTS - 1
_WIDEST_TABLE = 7
_LARGEST_FACTOR = 31
_ROWS_PER_LANE = 3
_TOLERATED_WASTE = 30


class _Term(NamedTuple):
    """bit * odd * 2**place."""

    odd: int
    place: int
    bit: Bit


class _Group(NamedTuple):
    """Terms that one table adds up."""

    gain: float
    """The LUTs that the terms are worth, less those that the table takes."""
    width: int
    terms: list[_Term]


@dataclass
class _Row:
    start: int
    carry: Bit
    logic: list[Bit] = field(default_factory=list)
    most: int = 0
    """The largest value of `logic`, in the heap's units."""

    @property
    def end(self) -> int:
        return self.start + len(self.logic)


def total(terms: Iterable[tuple[Bit, int]], constant: int, width: int) -> Bits:
    """The low `width` bits of constant + the sum of bit * factor. Factors are positive."""
    heap = _Heap(width, constant)
    for bit, factor in terms:
        heap.put(bit, factor)
    lanes = math.inf
    while lanes > 1:
        lanes = min(heap.lanes(), lanes - 1)
        heap.reduce(int(lanes))
    return heap.result()


class _Heap:
    def __init__(self, width: int, constant: int) -> None:
        self.width = width
        self.constant = constant % (1 << width)
        self.places: list[list[_Term]] = [[] for _ in range(width)]

    def put(self, bit: Bit, factor: int) -> None:
        factor %= 1 << self.width
        if bit == ONE:
            self.constant = (self.constant + factor) % (1 << self.width)
        elif bit != ZERO and factor:
            place = trailing_zeros(factor)
            self.places[place].append(_Term(factor >> place, place, bit))

    def lanes(self) -> int:
        height = max((sum(luts_per_bit(term.odd) for term in terms) for terms in self.places), default=0)
        if height <= _ROWS_PER_LANE + LUTS_PER_BIT:
            return 1
        return max(math.ceil(height / (_ROWS_PER_LANE + LUTS_PER_BIT)), 3)

    def result(self) -> Bits:
        """Once no place has two bits. A constant may be left in the top place, where it flips the bit."""
        bits = [terms[0].bit if terms else ZERO for terms in self.places]
        return tuple(~bit if self.constant >> place & 1 else bit for place, bit in enumerate(bits))

    def reduce(self, lane_count: int) -> None:
        """With one lane, nothing is left over."""
        busy = (p for p, terms in enumerate(self.places) if sum(t.odd for t in terms) + self._has_one(p) > 1)
        start = next(busy, self.width)
        left = [term for terms in self.places[start:] for term in terms]
        if len(left) < _TABLE_INPUTS:
            self._remove(left)
            for place, bit in enumerate(self._table(start, _Group(0, self.width - start, left))[0], start):
                self.put(bit, 1 << place)
            return
        lanes = [self._take_lane(start) for _ in range(lane_count)]
        rows = self._take_rows(start, _TOLERATED_WASTE if lane_count > 1 else math.inf)
        for turn, wires in enumerate(lanes):
            most = sum(1 << place for place, bit in enumerate(wires) if bit != ZERO)
            for row in sorted(rows[turn::lane_count], key=lambda row: deepest(row.logic)):
                most += row.most + ((row.carry != ZERO) << row.start)
                end = min(most.bit_length(), self.width)
                logic = padded(row.logic, end - row.start)
                wires[row.start : end] = add(tuple(wires[row.start : end]), logic, row.carry)
            for place, bit in enumerate(wires):
                self.put(bit, 1 << place)

    def _has_one(self, place: int) -> bool:
        return place < self.width - 1 and bool(self.constant >> place & 1)

    def _take_lane(self, start: int) -> list[Bit]:
        return [ZERO] * start + [self._take_wire(place) for place in range(start, self.width)]

    def _take_rows(self, start: int, tolerated_waste: float) -> list[_Row]:
        """From the lowest place up, tables go to the first row that has room."""
        rows: list[_Row] = []
        for place in range(start, self.width):
            while self.places[place] or (self._has_one(place) and tolerated_waste == math.inf):
                group = self._best_group(place)
                if group.gain < -tolerated_waste:
                    break
                if row := next((row for row in rows if row.end <= place), None):
                    self._remove(group.terms)
                    bits, most = self._table(place, group)
                    row.logic += [*[ZERO] * (place - row.end), *bits]
                    row.most += most << place
                else:
                    rows.append(_Row(place, self._take_carry(place)))
        return rows

    def _take_carry(self, place: int) -> Bit:
        if self._has_one(place):
            self.constant -= 1 << place
            return ONE
        return self._take_wire(place) if len(self.places[place]) > 1 else ZERO

    def _take_wire(self, place: int) -> Bit:
        """The earliest bit that a chain can take as it is, with no factor and no inverter."""
        plain = [term for term in self.places[place] if term.odd == 1 and not term.bit.inverted]
        earliest = sorted(plain, key=lambda term: term.bit.depth)[:1]
        self._remove(earliest)
        return earliest[0].bit if earliest else ZERO

    def _remove(self, terms: list[_Term]) -> None:
        for term in terms:
            self.places[term.place].remove(term)

    def _best_group(self, place: int) -> _Group:
        """The best table whose lowest place is `place`. That place goes first, and costly factors."""
        best = _Group(-math.inf, 1, [])
        candidates: list[_Term] = []
        for width in range(1, min(_WIDEST_TABLE, self.width - place) + 1):
            candidates += self.places[place + width - 1]
            candidates.sort(key=lambda term: (term.place > place, -term.odd, term.place))
            terms = _fill(candidates, place, self._room(place, width))
            gain = sum(luts_per_bit(term.odd) for term in terms) - width
            if terms and terms[0].place == place and gain > best.gain:
                best = _Group(gain, width, terms)
        return best

    def _room(self, place: int, width: int) -> float:
        """Nothing above the heap's top place is kept, so a table that reaches it may overflow."""
        return (1 << width) - 1 if place + width < self.width else math.inf

    def _table(self, place: int, group: _Group) -> tuple[Bits, int]:
        """The group's sum, with as much of the constant as there is room for, and its largest value."""
        terms = sorted(group.terms, key=lambda term: term.odd << term.place)
        factors = tuple(term.odd << term.place - place for term in terms)
        share = 0
        for power in (1 << k for k in range(group.width)):
            if self.constant >> place & power and sum(factors) + share + power <= self._room(
                place, group.width
            ):
                share += power
        self.constant -= share << place
        sums = _sums(factors, share)
        return look_up([term.bit for term in terms], sums, group.width), sums[-1]


def _fill(candidates: list[_Term], place: int, room: float) -> list[_Term]:
    """As many terms as fit, and among those the earliest."""
    factors = [term.odd << term.place - place for term in candidates]
    smallest = sorted(factors)[:_TABLE_INPUTS]
    while sum(smallest) > room:
        smallest.pop()
    terms = []
    for term, factor in zip(candidates, factors, strict=True):
        if not smallest:
            break
        dropped = factor if factor in smallest else smallest[-1]
        if factor + sum(smallest) - dropped <= room:
            terms.append(term)
            smallest.remove(dropped)
            room -= factor
    return terms


@cache
def _sums(factors: tuple[int, ...], constant: int) -> tuple[int, ...]:
    sums = [constant]
    for factor in factors:
        sums += [earlier + factor for earlier in sums]
    return tuple(sums)


@cache
def pieces(factor: int) -> tuple[int, ...]:
    """The factor as a sum of those that a table can hold."""
    if odd_part(factor) <= _LARGEST_FACTOR and luts_per_bit(factor) < LUTS_PER_BIT * len(
        signed_digits(factor)
    ):
        return (factor,)
    digits = signed_digits(factor)
    piece = sum(digit for digit in digits if abs(digit) <= 8 * abs(digits[0]))
    return (piece, *pieces(factor - piece)) if factor != piece else (piece,)
