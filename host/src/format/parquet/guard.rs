//! Keeps a corrupt file from ending the process. The Parquet crate panics on some, and follows a
//! schema's nesting on the stack.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::format::DecodeError;

const MAX_SCHEMA_DEPTH: usize = 100;
const MAX_THRIFT_DEPTH: usize = 32;

thread_local!(static IS_GUARDING: Cell<bool> = const { Cell::new(false) });

/// Whether a panic on this thread is about to become an error, and needs no report.
pub(crate) fn is_guarding() -> bool {
    IS_GUARDING.get()
}

pub(super) fn corrupt(cause: impl std::fmt::Display) -> DecodeError {
    DecodeError(format!("its Parquet data is corrupt or truncated ({cause}); upload it again"))
}

pub(crate) fn guarded<T>(work: impl FnOnce() -> Result<T, DecodeError>) -> Result<T, DecodeError> {
    let before = IS_GUARDING.replace(true);
    let result = catch_unwind(AssertUnwindSafe(work));
    IS_GUARDING.set(before);
    result.unwrap_or_else(|_| Err(corrupt("it contradicts itself")))
}

/// Walks the footer once, which also shows that no list claims more entries than it has.
pub(super) fn check_footer(footer: &[u8]) -> Result<(), DecodeError> {
    let mut walk = Walk { rest: footer, open_groups: Vec::new(), deepest: 0 };
    walk.value(STRUCT, &mut Vec::new()).ok_or_else(|| corrupt("its footer makes no sense"))?;
    if walk.deepest > MAX_SCHEMA_DEPTH {
        return Err(DecodeError(format!(
            "its schema is nested deeper than {MAX_SCHEMA_DEPTH} levels"
        )));
    }
    Ok(())
}

const STRUCT: u8 = 12;
/// The field numbers of `FileMetaData.schema`, and of `SchemaElement.num_children` in it.
const SCHEMA: [i64; 1] = [2];
const CHILD_COUNT: [i64; 2] = [2, 5];

/// Over Thrift's compact protocol.
struct Walk<'a> {
    rest: &'a [u8],
    /// How many children each open group of the schema still expects.
    open_groups: Vec<i64>,
    deepest: usize,
}

impl Walk<'_> {
    fn skip(&mut self, count: u64) -> Option<()> {
        self.rest.split_off(..usize::try_from(count).ok()?).map(drop)
    }

    fn unsigned(&mut self) -> Option<u64> {
        let length = self.rest.iter().take(10).position(|byte| byte & 0x80 == 0)? + 1;
        let bytes = self.rest.split_off(..length)?;
        Some(bytes.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
    }

    fn signed(&mut self) -> Option<i64> {
        self.unsigned().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    /// `path` holds the numbers of the fields that lead here.
    fn value(&mut self, kind: u8, path: &mut Vec<i64>) -> Option<()> {
        match kind {
            1..=3 => self.skip(1),
            4..=6 => {
                let number = self.signed()?;
                if *path == CHILD_COUNT && number > 0 {
                    (number <= self.rest.len() as i64).then(|| self.open_groups.push(number))?;
                    self.deepest = self.deepest.max(self.open_groups.len());
                }
                Some(())
            }
            7 => self.skip(8),
            8 => self.unsigned().and_then(|length| self.skip(length)),
            9 | 10 => {
                let header = *self.rest.split_off_first()?;
                let count = if header >> 4 == 15 { self.unsigned()? } else { (header >> 4).into() };
                // Parquet has no list of lists.
                (0..count).try_for_each(|_| match header & 15 {
                    9 | 10 => None,
                    kind => self.value(kind, path),
                })
            }
            STRUCT if path.len() < MAX_THRIFT_DEPTH => self.fields(path),
            _ => None,
        }
    }

    fn fields(&mut self, path: &mut Vec<i64>) -> Option<()> {
        if *path == SCHEMA {
            while self.open_groups.pop_if(|expected| *expected == 0).is_some() {}
            self.open_groups.last_mut().into_iter().for_each(|expected| *expected -= 1);
        }
        let mut number = 0_i64;
        while let header @ 1.. = *self.rest.split_off_first()? {
            number = if header >> 4 == 0 {
                self.signed()?
            } else {
                number.checked_add((header >> 4).into())?
            };
            // A field's type holds its value if that is a boolean.
            if header & 15 > 2 {
                path.push(number);
                self.value(header & 15, path)?;
                path.pop();
            }
        }
        Some(())
    }
}
