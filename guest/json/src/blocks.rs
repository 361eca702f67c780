//! Checks an object or array a block of bytes at a time, whatever its keys are. Each kind of byte
//! becomes a mask with a bit for each byte of the block, the first one lowest. Most of JSON's grammar
//! is then arithmetic on those masks, with no branch for the processor to guess.

use fearless_simd::{Level, dispatch, i8x64, prelude::*, u8x64};

use super::scan;

const WIDTH: usize = 64;
/// Blocks overlap. The first and last byte of each are there only as the neighbours of the others.
const STRIDE: usize = WIDTH - 2;
/// The bytes that a block is responsible for.
const OWN: u64 = u64::MAX << 2 >> 1;
/// The open brackets are kept as the bits of one word.
pub const MAX_DEPTH: usize = 63;

/// A valid value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Checked {
    pub length: usize,
    /// If not, its strings may still be bad UTF-8.
    pub is_ascii: bool,
}

/// Checks the object or array that `json` begins with. It takes values as programs write them: with
/// no white space but spaces before a key or value, and at most [`MAX_DEPTH`] levels. So `None` does
/// not mean that the value is broken.
pub fn check(json: &[u8]) -> Option<Checked> {
    check_with_keys(json, drop)
}

/// As [`check`]. `key` gets the offset of each key of the outermost object, which counts only if the
/// value turns out to be valid.
#[inline(always)]
pub fn check_with_keys(json: &[u8], key: impl FnMut(usize)) -> Option<Checked> {
    dispatch!(Level::new(), simd => check_blocks(simd, json, key))
}

#[inline(always)]
fn check_blocks<S: Simd>(simd: S, json: &[u8], mut key: impl FnMut(usize)) -> Option<Checked> {
    let (mut brackets, mut strings) = (Brackets::after(*json.first()?)?, Strings::default());
    let (mut start, mut is_ascii, mut in_key) = (0, true, 0);
    loop {
        let (rest, last_block) = (json.get(start..)?, &mut None);
        let block = rest.first_chunk().unwrap_or_else(|| last_block.insert(padded(rest)));
        let kinds = Kinds::of(simd, block);
        let (inside, bad_escapes) = strings.pass(&kinds, rest);
        // Within a long string there is little to check.
        if inside == u64::MAX && bad_escapes | kinds.unprintable == 0 {
            start += STRIDE;
            continue;
        }
        let tokens = Tokens::of(&kinds, inside);
        let levels = brackets.pass(block, tokens.opens & OWN, tokens.closes & OWN)?;
        let (bad_numbers, unchecked) = tokens.check_numbers(&kinds);
        let (keys, bad_keys) = tokens.keys(levels.in_object, &mut in_key);
        let faults = tokens.misplaced() | bad_keys | bad_escapes | bad_numbers;
        if (faults | kinds.unprintable) & levels.within != 0 {
            let controls = u8x64::simd_from(simd, *block).simd_lt(0x20).to_bitmask();
            if (faults | controls) & levels.within != 0 {
                return None;
            }
            is_ascii = false;
        }
        check_words(json, start, unchecked & levels.within)?;
        places(keys & levels.outermost & levels.within).for_each(|at| key(start + at));
        if brackets.have_ended() {
            let length = start + WIDTH - levels.within.leading_zeros() as usize;
            return Some(Checked { length, is_ascii });
        }
        start += STRIDE;
    }
}

/// The zeros are faults, unless the value ends before them.
#[cold]
fn padded(rest: &[u8]) -> [u8; WIDTH] {
    let mut block = [0; WIDTH];
    block[..rest.len()].copy_from_slice(rest);
    block
}

/// A block's bytes by kind, whether or not they are in a string.
struct Kinds {
    quotes: u64,
    backslashes: u64,
    opens: u64,
    closes: u64,
    colons: u64,
    commas: u64,
    spaces: u64,
    digits: u64,
    zeros: u64,
    points: u64,
    /// Control characters, and all that is not ASCII.
    unprintable: u64,
}

impl Kinds {
    #[inline(always)]
    fn of<S: Simd>(simd: S, block: &[u8; WIDTH]) -> Self {
        let bytes = u8x64::simd_from(simd, *block);
        // Only this bit tells a square bracket from a curly one.
        let curly = bytes | 0x20;
        // Only signed comparisons are quick on every CPU.
        let signed: i8x64<S> = bytes.bitcast();
        Self {
            quotes: bytes.simd_eq(b'"').to_bitmask(),
            backslashes: bytes.simd_eq(b'\\').to_bitmask(),
            opens: curly.simd_eq(b'{').to_bitmask(),
            closes: curly.simd_eq(b'}').to_bitmask(),
            colons: bytes.simd_eq(b':').to_bitmask(),
            commas: bytes.simd_eq(b',').to_bitmask(),
            spaces: bytes.simd_eq(b' ').to_bitmask(),
            digits: (signed + (0x80 - b'0').cast_signed()).simd_lt(i8::MIN + 10).to_bitmask(),
            zeros: bytes.simd_eq(b'0').to_bitmask(),
            points: bytes.simd_eq(b'.').to_bitmask(),
            unprintable: signed.simd_lt(0x20).to_bitmask(),
        }
    }
}

/// The places of a mask's bits, from the lowest.
#[inline(always)]
fn places(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let place = (mask != 0).then(|| mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        place
    })
}

/// All ones if the lowest bit is set.
#[inline(always)]
fn spread(bits: u64) -> u64 {
    (bits & 1).wrapping_neg()
}

/// What the last block has left unfinished.
#[derive(Default)]
struct Strings {
    /// 1 within a string.
    inside: u64,
    /// The byte after a backslash.
    escaped: u64,
}

impl Strings {
    /// Returns the bytes from each opening quote up to its closing quote, and the bad escapes. `rest`
    /// begins with the block.
    #[inline(always)]
    fn pass(&mut self, kinds: &Kinds, rest: &[u8]) -> (u64, u64) {
        let (mut escaped, mut faults) = (self.escaped, 0);
        let mut backslashes = kinds.backslashes & OWN & !escaped;
        while backslashes != 0 {
            let at = backslashes.trailing_zeros() as usize;
            faults |= u64::from(scan::escape(rest, at + 1).is_none()) << at;
            escaped |= 2 << at;
            backslashes &= !(3 << at);
        }
        let quotes = kinds.quotes & OWN & !escaped | self.inside;
        // Each bit becomes the parity of the quotes up to it.
        let inside = [1, 2, 4, 8, 16, 32].into_iter().fold(quotes, |bits, by| bits ^ bits << by);
        (self.inside, self.escaped) = (inside >> 63, escaped >> 63 << 1);
        (inside, faults)
    }
}

/// A block's bytes outside strings.
struct Tokens {
    opens: u64,
    closes: u64,
    colons: u64,
    commas: u64,
    spaces: u64,
    string_starts: u64,
    string_ends: u64,
    /// All other bytes, which must spell numbers, `true`, `false` and `null`.
    words: u64,
}

impl Tokens {
    #[inline(always)]
    fn of(kinds: &Kinds, inside: u64) -> Self {
        let Kinds { opens, closes, colons, commas, spaces, quotes, .. } = *kinds;
        Self {
            opens: opens & !inside,
            closes: closes & !inside,
            colons: colons & !inside,
            commas: commas & !inside,
            spaces: spaces & !inside,
            string_starts: inside & !(inside << 1),
            string_ends: quotes & !inside,
            words: !(opens | closes | colons | commas | spaces | quotes | inside),
        }
    }

    #[inline(always)]
    fn word_starts(&self) -> u64 {
        self.words & !(self.words << 1)
    }

    /// The closing brackets of `{}` and `[]`.
    #[inline(always)]
    fn empties(&self) -> u64 {
        self.opens << 1 & self.closes
    }

    /// The bytes that may not follow the byte before them.
    #[inline(always)]
    fn misplaced(&self) -> u64 {
        let awaited = (self.opens | self.colons | self.commas | self.spaces) << 1 & !self.empties();
        let found = self.string_starts | self.opens | self.word_starts() | self.spaces;
        awaited ^ found | self.colons & !(self.string_ends << 1)
    }

    /// Returns where keys start, and the faults: a colon must end each member's first token, and no
    /// other token. `in_key` carries a key that has not ended into the next block.
    #[inline(always)]
    fn keys(&self, in_object: u64, in_key: &mut u64) -> (u64, u64) {
        let punctuation = self.opens | self.closes | self.colons | self.commas;
        let starts = ((self.opens | self.commas) & in_object) << 1 & OWN | *in_key;
        // An addition moves each start to the next punctuation, since a carry runs through ones.
        let ends = starts + (!punctuation & OWN);
        *in_key = ends >> 63 << 1;
        (self.string_starts & !ends, (ends & punctuation & !self.empties()) ^ self.colons)
    }

    /// Returns the faults of numbers that have only digits and points, and bytes of all other words.
    #[inline(always)]
    fn check_numbers(&self, kinds: &Kinds) -> (u64, u64) {
        let (digits, points) = (kinds.digits, kinds.points & self.words);
        let leading_zeros = kinds.zeros & self.word_starts() & digits >> 1;
        let after_fractions = ((points & OWN) << 1) + (digits & OWN);
        let faults = leading_zeros | points & (!(digits << 1 & digits >> 1) | after_fractions);
        // The fraction goes on in the next block, which can't see its point.
        let unfinished = after_fractions >> 63 << 62;
        (faults, self.words & !(digits | points) | unfinished)
    }
}

/// A leading 1, and then a bit for each open bracket, which is set if it is curly.
struct Brackets(u64);

/// Where the bytes of a block are. A bracket counts as being where the byte after it is.
struct Levels {
    /// Directly in an object, and not in an array.
    in_object: u64,
    /// Directly in the value that is checked.
    outermost: u64,
    /// The block's own bytes, up to the value's last.
    within: u64,
}

impl Brackets {
    #[inline(always)]
    fn after(first: u8) -> Option<Self> {
        matches!(first, b'{' | b'[').then_some(Self(2 | u64::from(first == b'{')))
    }

    #[inline(always)]
    fn have_ended(&self) -> bool {
        self.0 == 1
    }

    /// `None` if a bracket closes one of the other kind, or if too many might be open.
    #[inline(always)]
    fn pass(&mut self, block: &[u8; WIDTH], opens: u64, closes: u64) -> Option<Levels> {
        let is_outermost = |stack: u64| u64::from(stack < 4);
        let (mut in_object, mut outermost) = (spread(self.0), spread(is_outermost(self.0)));
        let mut within = OWN;
        if opens.count_ones() > self.0.leading_zeros() {
            return None;
        }
        for at in places(opens | closes) {
            let (old, is_curly) = (self.0, u64::from(block[at % WIDTH]) >> 5 & 1);
            let (pushed, is_open) = (old << 1 | is_curly, opens >> at & 1 == 1);
            if std::hint::select_unpredictable(is_open, pushed, old) & 1 != is_curly {
                return None;
            }
            self.0 = std::hint::select_unpredictable(is_open, pushed, old >> 1);
            if self.have_ended() {
                within &= !(!1 << at);
                break;
            }
            in_object ^= spread(old ^ self.0) << at;
            outermost ^= spread(is_outermost(old) ^ is_outermost(self.0)) << at;
        }
        Some(Levels { in_object, outermost, within })
    }
}

/// Checks the words that have a byte in `unchecked`, a mask of the block at `start`.
#[inline(always)]
fn check_words(json: &[u8], start: usize, mut unchecked: u64) -> Option<()> {
    while unchecked != 0 {
        let at = start + unchecked.trailing_zeros() as usize;
        let end = literal(json, at).or_else(|| word_around(json, at))?;
        let (b',' | b'}' | b']') = json.get(end)? else { return None };
        unchecked &= u64::MAX.unbounded_shl((end - start) as u32);
    }
    Some(())
}

#[inline(always)]
fn may_precede_a_word(byte: u8) -> bool {
    matches!(byte, b':' | b',' | b'[' | b' ')
}

/// `true`, `false` or `null`, with no branch on which it is.
#[inline(always)]
fn literal(json: &[u8], at: usize) -> Option<usize> {
    let [before, word @ .., fifth] = json.get(at - 1..)?.first_chunk::<6>()?;
    let is_false = (word == b"fals") & (*fifth == b'e');
    let is_literal = is_false | (word == b"true") | (word == b"null");
    (is_literal && may_precede_a_word(*before)).then_some(at + 4 + usize::from(is_false))
}

/// The end of the word that has a byte at `at`, if it is valid up to that byte.
#[inline(never)]
fn word_around(json: &[u8], at: usize) -> Option<usize> {
    let start = json[..at].iter().rposition(|&byte| may_precede_a_word(byte))? + 1;
    scan::value(json, start).filter(|&end| end > at)
}
