//! The part of Glue's filter expressions that penstock writes. `None` means that Glue would
//! refuse the expression.

use serde_json::Value;

/// Whether the partition with these values matches.
pub fn matches(expression: &str, keys: &Value, values: &Value) -> Option<bool> {
    let spaced = expression.replace('(', " ( ").replace(')', " ) ").replace(',', " ");
    let mut words = spaced.split_whitespace();
    term(&mut words, keys, values).filter(|_| words.next().is_none() && expression.len() <= 2048)
}

fn term(words: &mut std::str::SplitWhitespace, keys: &Value, values: &Value) -> Option<bool> {
    let first = words.next()?;
    if first == "(" {
        let (left, operator, right) =
            (term(words, keys, values)?, words.next()?, term(words, keys, values)?);
        return match (operator, words.next()?) {
            ("AND", ")") => Some(left && right),
            ("OR", ")") => Some(left || right),
            _ => None,
        };
    }
    let position = keys.as_array()?.iter().position(|key| key["Name"] == first)?;
    let own = values[position].as_str()?;
    let order = |literal: &str| match keys[position]["Type"].as_str()? {
        "string" | "date" => Some(own.cmp(literal.strip_prefix('\'')?.strip_suffix('\'')?)),
        _ => Some(own.parse::<i64>().ok()?.cmp(&literal.parse().ok()?)),
    };
    Some(match (words.next()?, words.next()?) {
        ("IN", "(") => {
            let mut listed = words.take_while(|word| *word != ")");
            listed.try_fold(false, |is_in, literal| Some(order(literal)?.is_eq() || is_in))?
        }
        ("=", literal) => order(literal)?.is_eq(),
        ("<", literal) => order(literal)?.is_lt(),
        ("<=", literal) => order(literal)?.is_le(),
        (">", literal) => order(literal)?.is_gt(),
        (">=", literal) => order(literal)?.is_ge(),
        _ => return None,
    })
}
