"""Build an exported ``policy.h`` for an ATmega328P or a Cortex-M4F, and run it in an emulator. The tests use this too."""

import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

WARNINGS = ["-Wall", "-Wextra", "-Werror", "-Wshadow", "-Wdouble-promotion"]

#: The calls, apart from the program that makes them, so that their size and time are their own.
CALLS = """
#include "policy.h"
void act(const float *obs, float *out) {
#ifdef DISCRETE
    out[0] = (float)policy_act(obs);
#else
    ACTION action[POLICY_ACTION_SIZE];
    policy_act(obs, action);
    for (int j = 0; j < POLICY_ACTION_SIZE; j++) out[j] = (float)action[j];
#endif
}
int status(const float *obs) { return policy_status(obs); }
int self_test(void) { return policy_self_test(); }
"""

#: Prints words in hexadecimal. For each row: its action, its status and the ticks of both. Then failures and stack depth.
MAIN = """
void act(const float *obs, float *out);
int status(const float *obs);
int self_test(void);

static void word(uint32_t value) {
    put('<');
    for (int shift = 28; shift >= 0; shift -= 4) put((char)('a' + (value >> shift & 15)));
    put('\\n');
}

int main(void) {
    float obs[POLICY_OBS_SIZE], out[POLICY_ACTION_SIZE];
    uint32_t bits;
    start();
    volatile uint8_t *top = stack(), *end = top - 1200;
    for (volatile uint8_t *p = end; p < top; p++) *p = 0xa5;
    ticking();
    for (unsigned i = 0; i < sizeof rows / sizeof rows[0]; i++) {
        LOAD(obs, rows[i], sizeof obs);
        const uint32_t before = ticks();
        act(obs, out);
        const uint32_t between = ticks();
        const int code = status(obs);
        const uint32_t after = ticks();
        for (int j = 0; j < POLICY_ACTION_SIZE; j++) {
            memcpy(&bits, out + j, 4);
            word(bits);
        }
        word((uint32_t)code), word(between - before), word(after - between);
    }
    word((uint32_t)self_test());
    while (*end == 0xa5) end++;
    word((uint32_t)(top - end));
    stop();
}
"""

AVR = """
#include <avr/interrupt.h>
#include <avr/sleep.h>
#define LOAD memcpy_P
static volatile uint16_t overflows;
ISR(TIMER1_OVF_vect) { overflows++; }
static void start(void) { UCSR0A = 1 << U2X0; UCSR0B = 1 << TXEN0; }
static void ticking(void) { TIMSK1 = 1 << TOIE1; TCCR1B = 1; sei(); }
static uint32_t ticks(void) {
    uint16_t high, low;
    do { high = overflows; low = TCNT1; } while (high != overflows || (TIFR1 & 1 << TOV1));
    return (uint32_t)high << 16 | low;
}
/* Waits by counting, because simavr sleeps whenever the UART's flags are polled. */
static void put(char c) { UDR0 = c; __builtin_avr_delay_cycles(2000); }
#define stack() ((uint8_t *)SP)
static void stop(void) { cli(); sleep_mode(); }
"""

ARM = """
#define LOAD memcpy
#define AT(address) (*(volatile uint32_t *)(address))
int main(void);
void reset(void) { AT(0xe000ed88) = 15 << 20; __asm volatile("dsb; isb"); main(); } /* turns on the FPU */
__attribute__((section(".vectors"), used)) static void (*const vectors[])(void) = {(void (*)(void))0x20010000, reset};
static void start(void) { AT(0x40004010) = 16; AT(0x40004008) = 1; }
static void ticking(void) {}
static uint32_t ticks(void) { return 0; } /* QEMU does not count cycles */
static void put(char c) { while (AT(0x40004004) & 1) {} AT(0x40004000) = (uint8_t)c; }
#define stack() ({ uint8_t *sp; __asm volatile("mov %0, sp" : "=r"(sp)); sp; })
static void stop(void) { AT(0xe000ed0c) = 0x05fa0004; for (;;) {} }
"""
LAYOUT = (
    "SECTIONS { .text 0 : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } .data 0x20000000 : { *(.data*) } .bss : { *(.bss*) } }"
)


class Run(NamedTuple):
    """What a board answered."""

    actions: np.ndarray
    statuses: np.ndarray
    cycles: np.ndarray  #: of ``policy_act`` and of ``policy_status``, for each row; 0 under QEMU
    failures: int  #: of the self-test
    stack: int  #: the most bytes that any call used


@dataclass(frozen=True)
class Board:
    """A compiler and an emulator. Methods take the folder that holds ``policy.h``."""

    name: str
    prefix: str
    flags: str
    runtime: str
    link: str
    emulator: str

    @property
    def available(self) -> bool:
        return all(shutil.which(program) for program in (f"{self.prefix}gcc", self.emulator.split()[0]))

    def tool(self, folder: Path, name: str, *arguments: str) -> str:
        return call(folder, self.prefix + name, *arguments)

    def compile(self, folder: Path, *flags: str) -> None:
        """Make ``calls.o``, as C99 or with ``-xc++`` as C++."""
        array = re.search(r"void policy_act\(const float \*obs, (\w+)", (folder / "policy.h").read_text(encoding="utf-8"))
        source = CALLS
        if "-xc++" in flags:
            source = source.replace('"policy.h"', '"policy.h"\nextern "C" {') + "}"
        (folder / "calls.c").write_text(source, encoding="utf-8")
        options = ["-std=c++11", "-fno-exceptions"] if "-xc++" in flags else ["-std=c99"]
        options += [f"-DACTION={array[1]}" if array else "-DDISCRETE", "-ffunction-sections", "-fdata-sections"]
        self.tool(folder, "gcc", *self.flags.split(), *WARNINGS, *options, *flags, "-c", "calls.c")

    def size(self, folder: Path, *functions: str) -> tuple[int, int]:
        """The flash and the static RAM of these compiled calls, with the library routines that they need."""
        roots = ["-nostartfiles", f"-Wl,-e,{functions[0]},--gc-sections", *(f"-Wl,-u,{name}" for name in functions)]
        self.tool(folder, "gcc", *self.flags.split(), *roots, "calls.o", "-lm", "-o", "calls.elf")
        text, data, bss = map(int, self.tool(folder, "size", "calls.elf").splitlines()[1].split()[:3])
        return text + data, data + bss

    def run(self, folder: Path, rows: np.ndarray, *options: str) -> Run:
        """Link the compiled calls into ``main.elf``, and emulate that with these further ``options``."""
        bits = np.ascontiguousarray(rows, np.float32).reshape(len(rows), -1).view(np.uint32)
        table = ", ".join("{" + ", ".join(map(hex, row)) + "}" for row in bits.tolist())
        data = f"static const uint32_t rows[][POLICY_OBS_SIZE] POLICY_FLASH = {{{table}}};"
        (folder / "main.c").write_text(f'#include "policy.h"\n{self.runtime}{data}{MAIN}', encoding="utf-8")
        (folder / "layout.ld").write_text(LAYOUT, encoding="utf-8")
        flags = [*self.flags.split(), *self.link.split(), "-std=gnu99", "-Wl,--gc-sections"]
        self.tool(folder, "gcc", *flags, "main.c", "calls.o", "-lm", "-o", "main.elf")
        printed = re.findall("<([a-p]{8})", call(folder, *self.emulator.split(), "main.elf", *options))
        digits = str.maketrans("abcdefghijklmnop", "0123456789abcdef")
        *words, failures, stack = (int(word.translate(digits), 16) for word in printed)
        answers = np.array(words, np.uint32).reshape(len(rows), -1)
        return Run(answers[:, :-3].view(np.float32), answers[:, -3], answers[:, -2:], failures, stack)


def call(folder: Path, *command: str) -> str:
    """Run a program, and return all that it printed."""
    done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8", timeout=120)
    if done.returncode:
        raise RuntimeError(f"{' '.join(command)}\n{done.stdout}{done.stderr}")
    return done.stdout + done.stderr


UNO = Board("ATmega328P", "avr-", "-mmcu=atmega328p -Os", AVR, "", "simavr -m atmega328p -f 16000000")
M4 = Board(
    "Cortex-M4F",
    "arm-none-eabi-",
    "-mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16 -O2",
    ARM,
    "-nostartfiles -T layout.ld -Wl,-e,reset",
    "qemu-system-arm -M mps2-an386 -nodefaults -display none -serial stdio -no-reboot -kernel",
)
