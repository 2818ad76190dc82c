"""JSON's strings and numbers. The data must end in a line break and `PADDING` bytes."""

import numpy as np

from .base import Array, at, inlined, kernel, read_64, signed
from .wire import is_utf8

PADDING = 32
QUOTE, BACKSLASH, MINUS, PLUS, POINT, ZERO = b'"\\-+.0'
INFINITY = 0x7FF << 52
_ONES, _HIGH_BITS = 0x0101010101010101, ~0x7F7F7F7F7F7F7F7F
_ESCAPES = np.zeros(256, np.uint8)
_ESCAPES[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
_UNICODE, _E = b"ue"
_HEX = np.array(["0123456789abcdef".find(chr(e).lower()) for e in range(256)])
_EXACT_POWERS = np.array([float(10**each) for each in range(23)])
_LOWEST, _HIGHEST, _LOW = -342, 308, 0xFFFFFFFF


def _power_of_five(exponent: int) -> tuple[int, int]:
    """Its first 128 bits, rounded as Lemire's proof has them."""
    bits: int = 5 ** abs(exponent)
    if exponent < 0:
        bits = (1 << bits.bit_length() + 127) // bits + (exponent >= -27)
    return divmod(bits << 128 >> bits.bit_length(), 1 << 64)


_FIVES = np.array([*map(_power_of_five, range(_LOWEST, _HIGHEST + 1))], np.uint64)


@inlined
def read_string(data: Array, start: int) -> tuple[int, int]:
    """From after the opening quote: where the text ends, and what follows it; or -1."""
    position, bits, has_escapes = start, 0, False
    while True:
        word = read_64(data, position)
        # The high bit of the first byte that is a quote, a backslash or a control.
        stops = _sum(word ^ QUOTE * _ONES, -_ONES) | _sum(word, -0x20 * _ONES)
        stops = (stops | _sum(word ^ BACKSLASH * _ONES, -_ONES)) & ~word & _HIGH_BITS
        bits |= word
        if not stops:
            position += 8
            continue
        position += (((stops ^ _sum(stops, -1)) & _ONES) * _ONES >> 56) - 1
        if data[at(position)] == QUOTE:
            break
        if data[at(position)] != BACKSLASH or data[at(position + 1)] < 0x20:
            return -1, position
        position, has_escapes = position + 2, True
    if bits & _HIGH_BITS and not is_utf8(data, start, position):
        return -1, position
    return _unescape(data, start, position) if has_escapes else position, position + 1


@kernel
def _unescape(data: Array, position: int, end: int) -> int:
    """In place, as no character is longer than its escape."""
    out = position
    while position < end:
        code, position = signed(data[at(position)]), position + 1
        if code == BACKSLASH and data[at(position)] != _UNICODE:
            code, position = signed(_ESCAPES[data[at(position)]]), position + 1
            if not code:
                return -1
        elif code == BACKSLASH:
            code, position = _code_unit(data, position - 1), position + 5
            if code >> 10 == 0xD800 >> 10:
                low, position = _code_unit(data, position), position + 6
                is_pair = low >> 10 == 0xDC00 >> 10
                code = 0x10000 + ((code & 1023) << 10 | low & 1023) if is_pair else -1
            if code < 0 or code >> 11 == 0xD800 >> 11:
                return -1
            more = signed(code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
            lead = 0xFF80 >> more & 0xFF if more else 0
            for shift in range(6 * more, 0, -6):
                data[at(out)], out, lead = lead | code >> shift, out + 1, 0x80
                code &= (1 << shift) - 1
            code |= lead
        data[at(out)], out = code, out + 1
    return out


@inlined
def _code_unit(data: Array, position: int) -> int:
    """The value of `\\uXXXX`; negative for anything else."""
    code = 0 if read_64(data, position) & 0xFFFF == BACKSLASH | _UNICODE << 8 else -1
    for place in range(2, 6):
        code = code << 4 | _HEX[data[at(position + place)]]
    return code


@inlined
def read_number(data: Array, position: int) -> tuple[int, bool, int]:
    """An integer or a double's bits, which of them, and the end.

    The end is -1 for what is no number, or has more digits than 63 bits hold.
    """
    is_negative = data[at(position)] == MINUS
    start = position + is_negative
    digits, position = _read_digits(data, start, signed(0))
    count, exponent, is_whole = position - start, 0, True
    if not count or (count > 1 and data[at(start)] == ZERO):
        return 0, True, -1
    if data[at(position)] == POINT:
        first = start = position + 1
        while not digits and data[at(start)] == ZERO:
            start += 1
        digits, position = _read_digits(data, start, digits)
        count, exponent, is_whole = count + position - start, first - position, False
        if not exponent:
            return 0, True, -1
    if data[at(position)] | 0x20 == _E:
        sign = data[at(position + 1)]
        start = position + 1 + ((sign == MINUS) | (sign == PLUS))
        power, position = _read_digits(data, start, signed(0))
        exponent, is_whole = exponent + (-power if sign == MINUS else power), False
        if not 0 < position - start < 9:
            return 0, True, -1
    if count > 19 or (digits < 0 and (digits << 1 or not (is_negative and is_whole))):
        return 0, True, -1
    if is_whole:
        return _sum(~digits, 1) if is_negative else digits, True, position
    return _double(digits, exponent) | signed(is_negative) << 63, False, position


@inlined
def _read_digits(data: Array, position: int, value: int) -> tuple[int, int]:
    while ZERO <= data[at(position)] <= ZERO + 9:
        value = _sum(value * 10, signed(data[at(position)]) - ZERO)
        position += 1
    return value, position


@inlined
def bits_of(value: float) -> int:
    return signed(np.float64(value).view(np.int64))


@kernel
def _double(digits: int, exponent: int) -> int:
    """The nearest to digits * 10**exponent, by Eisel and Lemire's method."""
    if digits < 1 << 53 and abs(exponent) <= 22:
        power = _EXACT_POWERS[at(abs(exponent))]
        return bits_of(digits / power if exponent < 0 else digits * power)
    if not digits or not _LOWEST <= exponent <= _HIGHEST:
        return INFINITY if digits and exponent > 0 else 0
    top = (bits_of(digits) >> 52) - 1023
    top -= not digits >> top
    scaled, five = digits << 63 - top, _FIVES[at(exponent - _LOWEST)]
    high, low = _product(scaled, signed(five[0]))
    if high & 511 == 511:
        carry, _ = _product(scaled, signed(five[1]))
        low = _sum(low, carry)
        high = _sum(high, at(low) < at(carry))
    dropped = 9 + (high < 0)
    mantissa = _shifted(high, dropped)
    binary = (217706 * exponent >> 16) + top + dropped + 1014
    if binary <= 0:
        mantissa, binary = mantissa >> min(1 - binary, 63), 1
    elif 0 <= low <= 1 and -4 <= exponent <= 23 and mantissa << dropped == high:
        # Exactly between two doubles, the even one wins.
        mantissa -= mantissa & 3 == 1
    if binary >= 0x7FF:
        return INFINITY
    return (binary - 1 << 52) + (mantissa + 1 >> 1)


@inlined
def _sum(a: int, b: int) -> int:
    """It may wrap around. Numba takes it that a signed sum never does."""
    return signed(at(a) + at(b))


@inlined
def _shifted(word: int, bits: int) -> int:
    return signed(at(word) >> at(bits))


@inlined
def _product(a: int, b: int) -> tuple[int, int]:
    """The high and low words, with both factors taken as unsigned."""
    a_high, a_low, b_high, b_low = _shifted(a, 32), a & _LOW, _shifted(b, 32), b & _LOW
    middle = _sum(a_high * b_low, _shifted(a_low * b_low, 32))
    other = _sum(a_low * b_high, middle & _LOW)
    return _sum(a_high * b_high, _shifted(middle, 32) + _shifted(other, 32)), a * b
