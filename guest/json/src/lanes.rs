//! Classifies 16 bytes at once. Each answer has a bit for each byte, the first one lowest.

use fearless_simd::{Level, dispatch, i8x16, prelude::*};

pub const WIDTH: usize = 16;

#[derive(Clone, Copy, Debug, Default)]
pub struct Lanes([u8; WIDTH]);

/// Evaluates a comparison of the signed bytes, since only those are quick on every CPU. Asking for
/// newer instructions would cost more than they save on so few bytes.
macro_rules! mask {
    ($($bytes:ident = $lanes:expr),+ => $comparison:expr) => {
        dispatch!(Level::baseline(), simd => {
            $(let $bytes: i8x16<_> = fearless_simd::u8x16::simd_from(simd, $lanes.0).bitcast();)+
            $comparison.to_bitmask() as u32
        })
    };
}

impl Lanes {
    #[inline(always)]
    pub fn at(bytes: &[u8], at: usize) -> Option<Self> {
        Some(Self(*bytes.get(at..)?.first_chunk()?))
    }

    #[inline(always)]
    pub fn same_as(self, other: Self) -> u32 {
        mask!(bytes = self, others = other => bytes.simd_eq(others))
    }

    /// Quotes, backslashes and control characters.
    #[inline(always)]
    pub fn string_stops(self) -> u32 {
        self.stops(i8::MIN)
    }

    /// As [`string_stops`](Self::string_stops), and all that is not ASCII.
    #[inline(always)]
    pub fn ascii_string_stops(self) -> u32 {
        self.stops(0)
    }

    /// Non-ASCII bytes count as stops unless `sign` has the sign bit.
    #[inline(always)]
    fn stops(self, sign: i8) -> u32 {
        // Flipping the second bit puts the quote right above the control characters.
        mask!(bytes = self => (bytes ^ (0x02 | sign)).simd_lt(0x21 | sign) | bytes.simd_eq(b'\\' as i8))
    }

    /// Control characters, and all that is not ASCII.
    #[inline(always)]
    pub fn unprintable(self) -> u32 {
        mask!(bytes = self => bytes.simd_lt(0x20))
    }

    #[inline(always)]
    pub fn non_digits(self) -> u32 {
        mask!(bytes = self => (bytes + (0x80 - b'0') as i8).simd_gt(i8::MIN + 9))
    }
}
