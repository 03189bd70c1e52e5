"""What Thumb instructions cost on a Cortex-M0+ and a Cortex-M4: a model, with no wait states."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from capstone import CS_ARCH_ARM, CS_MODE_MCLASS, CS_MODE_THUMB, Cs
from capstone.arm import ARM_OP_MEM, ARM_OP_REG, ARM_REG_PC

_MULTIPLE = ("ldm", "stm", "push", "pop", "ldrd", "strd", "vldm", "vstm", "vpush", "vpop")


@dataclass(frozen=True)
class Timing:
    """Cycles of the events in which the two cores differ."""

    paired_load: int
    """A load straight after another, which does not feed its address."""
    store: int
    taken_branch: int
    call_or_return: int
    """Extra for BL, and for POP into the PC."""

    def cost(self, code: bytes, address: int) -> int:
        """The cycles of a run of instructions, without the extra for a taken branch at its end."""
        decoder = Cs(CS_ARCH_ARM, CS_MODE_THUMB | CS_MODE_MCLASS)
        decoder.detail = True
        total, previous = 0, None
        for instruction in decoder.disasm(code, address):
            total += self._cycles(instruction, previous)
            previous = instruction
        return total

    def _cycles(self, instruction: Any, previous: Any) -> int:
        name, operands = instruction.insn_name(), instruction.operands
        if name.startswith(_MULTIPLE):
            moved = _registers(operands[1:] if "ldm" in name or "stm" in name else operands)
            words = sum(2 if instruction.reg_name(register).startswith("d") else 1 for register in moved)
            return 1 + words + self.call_or_return * (name == "pop" and ARM_REG_PC in moved)
        address = next((operand.mem for operand in operands if operand.type == ARM_OP_MEM), None)
        if _is_single_load(instruction) and address:
            paired = _is_single_load(previous) and previous.operands[0].reg not in (
                address.base,
                address.index,
            )
            return self.paired_load if paired else 2
        if name.startswith(("str", "vstr")) and address:
            return 2 if address.index else self.store
        return {"sdiv": 7, "udiv": 7, "bl": 1 + self.call_or_return}.get(name, 1)


def _registers(operands: Iterable[Any]) -> list[int]:
    return [operand.reg for operand in operands if operand.type == ARM_OP_REG]


def _is_single_load(instruction: Any) -> bool:
    name = instruction.insn_name() if instruction else ""
    return name.startswith(("ldr", "vldr")) and name != "ldrd"


TIMINGS = {
    "cortex-m0": Timing(paired_load=2, store=2, taken_branch=1, call_or_return=1),
    "cortex-m4": Timing(paired_load=1, store=1, taken_branch=2, call_or_return=0),
}
