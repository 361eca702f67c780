//! The file of `--schema`: columns as Athena's CREATE TABLE lists them.

use arrow::datatypes::{Field, Fields};

use super::types::{arguments, name_of, parse_type, quoted};
use crate::error::printable;

/// Commas or line breaks part the columns. `--` and `#` start comments.
pub(crate) fn read_declaration(text: &str) -> Result<Fields, String> {
    let lines: Vec<_> = text.split(['\n', '\r']).map(without_comment).collect();
    let (text, mut fields) = (lines.join("\n"), Vec::<Field>::new());
    let text = text.trim();
    let list = text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')).unwrap_or(text);
    for column in arguments(list, &[',', '\n']).into_iter().filter(|column| !column.is_empty()) {
        let wrong = |what: &str| printable(&format!("in `{column}`, {what}"));
        let parts = match column.strip_prefix(['`', '"']) {
            Some(rest) => rest.split_once(&column[..1]),
            None => column.split_once(char::is_whitespace),
        };
        let (name, kind) = parts
            .filter(|(name, _)| !name.is_empty() && !column.starts_with(['{', '[']))
            .ok_or_else(|| wrong("there must be a name and a type, such as `id bigint`"))?;
        let kind = parse_type(kind).ok_or_else(|| {
            wrong(
                "the type is none of boolean, tinyint, smallint, int, bigint, float, double, decimal(P,S), \
                 string, binary, date, timestamp, array<T>, map<K,V> and struct<NAME:T,…>",
            )
        })?;
        if fields.iter().any(|field| field.name() == name) {
            return Err(wrong("the name is that of an earlier column"));
        }
        fields.push(Field::new(name, kind, true));
    }
    if fields.is_empty() {
        return Err("it lists no column; give each on a line, such as `id bigint`".into());
    }
    Ok(fields.into())
}

fn without_comment(line: &str) -> &str {
    let mut is_quoted = false;
    let start = line.char_indices().find(|&(at, character)| {
        is_quoted ^= matches!(character, '`' | '"');
        !is_quoted && (character == '#' || line[at..].starts_with("--"))
    });
    start.map_or(line, |(at, _)| &line[..at])
}

/// What [`read_declaration`] reads.
pub(crate) fn declaration_of<'a>(fields: impl IntoIterator<Item = &'a Field>) -> String {
    let column = |field: &Field| format!("{} {}", quoted(field.name()), name_of(field.data_type()));
    fields.into_iter().map(column).collect::<Vec<_>>().join(", ")
}
