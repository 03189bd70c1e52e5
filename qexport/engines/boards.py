"""The emulated boards, and the compilers for their cores."""

from dataclasses import dataclass
from pathlib import Path

from qexport.engines.tools import call, require
from qexport.resources import CSIM

STRICT = ("-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror")
_PACKAGES = {
    "arm-none-eabi-gcc": "gcc-arm-none-eabi libnewlib-arm-none-eabi",
    "riscv64-unknown-elf-gcc": "gcc-riscv64-unknown-elf picolibc-riscv64-unknown-elf",
    "clang-19": "clang-19",
    "qemu-system-arm": "qemu-system-arm",
    "qemu-system-riscv32": "qemu-system-misc",
}


def _command(line: str) -> list[str]:
    program, *options = line.split()
    return [require(program, _PACKAGES[program]), *options]


@dataclass(frozen=True)
class Board:
    core: str
    startup: str
    gcc: str
    qemu: str
    model_compiler: str = ""
    """Where another compiler than gcc compiles the model."""

    def compile_model(self, source: Path, target: Path, *flags: str) -> None:
        """As a user would: with plain -O2."""
        compiler = _command(self.model_compiler or self.gcc)
        call(
            *compiler,
            *STRICT,
            "-O2",
            "-ffunction-sections",
            "-fdata-sections",
            *flags,
            "-c",
            source,
            "-o",
            target,
        )

    def link(self, target: Path, entry: str, *arguments: object) -> None:
        script = ["-L", CSIM / "qemu", "-T", CSIM / f"qemu/{self.core}.ld"]
        options = ["-O1", "-nostartfiles", "-Wl,--gc-sections", f"-Wl,--entry={entry}"]
        call(*_command(self.gcc), *options, *script, *arguments, "-o", target)

    def binutil(self, name: str, *arguments: object) -> str:
        return call(self.gcc.split()[0].removesuffix("gcc") + name, *arguments).decode()

    def emulate(self, image: Path) -> None:
        """The program's files are in the image's folder."""
        quiet = ["-display", "none", "-monitor", "none", "-serial", "none"]
        call(*_command(self.qemu), *quiet, "-semihosting", "-kernel", image.name, cwd=image.parent)


_QEMU_ARM = "qemu-system-arm -icount shift=8,align=off,sleep=off -M"
_CORTEX_M55 = "-mcpu=cortex-m55 -mthumb -mfloat-abi=hard"

BOARDS = {
    board.core: board
    for board in (
        Board(
            "cortex-m0",
            "cortex_m.c",
            "arm-none-eabi-gcc -mcpu=cortex-m0plus -mthumb -mfloat-abi=soft",
            f"{_QEMU_ARM} microbit -global nrf51-soc.flash-size=16777216 -global nrf51-soc.sram-size=4194304",
        ),
        Board(
            "cortex-m4",
            "cortex_m.c",
            "arm-none-eabi-gcc -mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16",
            f"{_QEMU_ARM} mps2-an386",
        ),
        Board(
            "cortex-m55",
            "cortex_m.c",
            f"arm-none-eabi-gcc {_CORTEX_M55}",
            f"{_QEMU_ARM} mps3-an547",
            # gcc 12 makes no tail-predicated loops from Helium intrinsics.
            f"clang-19 --target=arm-none-eabi -fshort-enums -isystem /usr/include/newlib {_CORTEX_M55}",
        ),
        Board(
            "rv32",
            "riscv.c",
            "riscv64-unknown-elf-gcc -march=rv32imc -mabi=ilp32 --specs=picolibc.specs",
            "qemu-system-riscv32 -icount shift=0,align=off,sleep=off -M virt -bios none"
            " -cpu rv32,a=false,f=false,d=false",
        ),
    )
}
