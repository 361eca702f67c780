//! The type that all sampled values fit. It is changed in place, so that each value costs only
//! its own size.

use std::collections::HashMap;

use arrow::datatypes::{DataType, Field, Fields};

use crate::catalog::{as_twin, list_of, map_of};
use crate::format::{each_element, each_member};

/// Anything deeper stays JSON text.
const MAX_DEPTH: usize = 16;
/// An object within a record that has had more keys is a map, since its keys are data.
const MAX_MEMBERS: usize = 1_000;
/// Columns, and the members of their structs.
pub(super) const MAX_FIELDS: usize = 10_000;

pub(super) enum Shape {
    /// Also a type that a Parquet file has given.
    Plain(DataType),
    List(Box<Shape>),
    Map(Box<Shape>),
    Struct(Members),
}

/// In the order in which they were first seen. Names match without regard to case, unless
/// one record has had both.
#[derive(Default)]
pub(super) struct Members {
    all: Vec<Member>,
    /// By the name in lower case.
    positions: HashMap<String, Vec<usize>>,
    /// Counts the records and schemas that have been added.
    round: usize,
}

struct Member {
    name: String,
    shape: Shape,
    /// The last in which it was seen, and how it was spelled there.
    round: usize,
    spelling: String,
}

/// There are more than [`MAX_FIELDS`].
pub(super) struct TooWide;

const UNKNOWN: Shape = Shape::Plain(DataType::Null);
const TEXT: Shape = Shape::Plain(DataType::Utf8View);

/// What one walk over values keeps track of.
#[derive(Default)]
pub(super) struct Tally {
    /// Whether every value comes as a string.
    pub is_cells: bool,
    /// Whether a struct may become a map. One that a Parquet file has given stays as it is.
    pub makes_maps: bool,
    fields: usize,
}

impl Tally {
    pub fn check(&self) -> Result<(), TooWide> {
        if self.fields > MAX_FIELDS { Err(TooWide) } else { Ok(()) }
    }
}

impl Members {
    fn get(&mut self, name: &str, tally: &mut Tally) -> &mut Shape {
        let alike = self.positions.entry(name.to_lowercase()).or_default();
        let is_same = |position: &&usize| {
            let member = &self.all[**position];
            member.name == name
                || alike.len() == 1 && (member.round != self.round || member.spelling == name)
        };
        let position = alike.iter().find(is_same).copied().unwrap_or(self.all.len());
        if position == self.all.len() {
            alike.push(position);
            self.all.push(Member {
                name: name.into(),
                shape: UNKNOWN,
                round: 0,
                spelling: String::new(),
            });
            tally.fields += 1;
        }
        let member = &mut self.all[position];
        if member.round == self.round && member.spelling != name && !member.spelling.is_empty() {
            // Its other spelling has just taken its place, and now needs one of its own.
            let other = std::mem::take(&mut member.spelling);
            alike.push(self.all.len());
            self.all.push(Member {
                name: other,
                shape: UNKNOWN,
                round: 0,
                spelling: String::new(),
            });
            tally.fields += 1;
        }
        let member = &mut self.all[position];
        member.round = self.round;
        name.clone_into(&mut member.spelling);
        &mut member.shape
    }

    /// `None` if it is no object.
    pub fn add_record(&mut self, json: &str, tally: &mut Tally) -> Option<()> {
        self.round += 1;
        each_member(json, |name, value| {
            if tally.check().is_ok() {
                self.get(name, tally).add_json(value, 1, tally);
            }
        })
    }

    pub fn add_fields(&mut self, fields: &Fields, tally: &mut Tally) {
        self.round += 1;
        for field in fields {
            self.get(field.name(), tally).add(Shape::of(field.data_type()), tally);
        }
    }

    pub fn add(&mut self, other: Self, tally: &mut Tally) {
        self.round += 1;
        other
            .all
            .into_iter()
            .for_each(|member| self.get(&member.name, tally).add(member.shape, tally));
    }

    /// With `settles`, what no value has typed becomes text, which holds any.
    pub fn to_fields(&self, settles: bool) -> Fields {
        let fields = self.all.iter().map(|Member { name, shape, .. }| {
            let field = Field::new(name, shape.to_type(settles), true);
            if self.positions[&name.to_lowercase()].len() > 1 { as_twin(field) } else { field }
        });
        fields.collect()
    }
}

impl Shape {
    fn of(kind: &DataType) -> Self {
        match kind {
            DataType::Struct(fields) => {
                let mut members = Members::default();
                members.add_fields(fields, &mut Tally::default());
                Self::Struct(members)
            }
            DataType::List(item) => Self::List(Box::new(Self::of(item.data_type()))),
            other => Self::Plain(other.clone()),
        }
    }

    fn to_type(&self, settles: bool) -> DataType {
        match self {
            Self::Plain(DataType::Null) if settles => DataType::Utf8View,
            Self::Struct(members) if settles && members.all.is_empty() => DataType::Utf8View,
            Self::Plain(kind) => kind.clone(),
            Self::List(item) => list_of(item.to_type(settles)),
            Self::Map(values) => map_of(DataType::Utf8View, values.to_type(settles)),
            Self::Struct(members) => DataType::Struct(members.to_fields(settles)),
        }
    }

    fn add_json(&mut self, json: &str, depth: usize, tally: &mut Tally) {
        let outline = match json.as_bytes().first() {
            Some(b'n') if depth < MAX_DEPTH => return,
            Some(b'{') if depth < MAX_DEPTH => Self::Struct(Members::default()),
            Some(b'[') if depth < MAX_DEPTH => Self::List(Box::new(UNKNOWN)),
            Some(b'"') if tally.is_cells => Self::Plain(type_of_text(&json[1..json.len() - 1])),
            _ if json.starts_with('"') || depth == MAX_DEPTH => TEXT,
            _ => Self::Plain(type_of_text(json)),
        };
        // This also starts a struct's next round.
        self.add(outline, tally);
        match self {
            Self::Plain(_) => {}
            Self::List(item) => {
                _ = each_element(json, |value| item.add_json(value, depth + 1, tally))
            }
            _ => {
                _ = each_member(json, |name, value| {
                    match self {
                        _ if tally.check().is_err() => {}
                        Self::Struct(members) => {
                            members.get(name, tally).add_json(value, depth + 1, tally)
                        }
                        Self::Map(values) => values.add_json(value, depth + 1, tally),
                        _ => {}
                    }
                    self.become_a_map_if_due(tally);
                })
            }
        }
    }

    /// Also at the limit on all fields, which keys that hold objects reach sooner.
    fn become_a_map_if_due(&mut self, tally: &mut Tally) {
        let most = if tally.check().is_ok() { MAX_MEMBERS } else { MAX_MEMBERS / 10 };
        if tally.makes_maps && matches!(self, Self::Struct(members) if members.all.len() > most) {
            self.add(Self::Map(Box::new(UNKNOWN)), tally);
        }
    }

    fn field_count(&self) -> usize {
        match self {
            Self::Plain(_) => 0,
            Self::List(inner) | Self::Map(inner) => inner.field_count(),
            Self::Struct(members) => {
                members.all.iter().map(|member| 1 + member.shape.field_count()).sum()
            }
        }
    }

    /// Becomes a type that holds both.
    fn add(&mut self, other: Self, tally: &mut Tally) {
        match (&mut *self, other) {
            (_, Self::Plain(DataType::Null)) => {}
            (Self::Plain(DataType::Null), other) => {
                tally.fields += other.field_count();
                *self = other;
            }
            (Self::Plain(own), Self::Plain(other)) => *own = common_type(own, &other),
            (Self::List(own), Self::List(other)) | (Self::Map(own), Self::Map(other)) => {
                own.add(*other, tally)
            }
            (Self::Struct(own), Self::Struct(other)) => {
                own.add(other, tally);
                self.become_a_map_if_due(tally);
            }
            (Self::Map(own), Self::Struct(other)) => {
                other.all.into_iter().for_each(|member| own.add(member.shape, tally))
            }
            (Self::Struct(_), Self::Map(values)) => {
                tally.fields =
                    (tally.fields + values.field_count()).saturating_sub(self.field_count());
                let members = std::mem::replace(self, Self::Map(values));
                self.add(members, tally);
            }
            _ => {
                tally.fields = tally.fields.saturating_sub(self.field_count());
                *self = TEXT;
            }
        }
    }
}

/// A number only if it is spelled as one would be again, so that `007` stays text.
pub(super) fn type_of_text(text: &str) -> DataType {
    let is_whole = !text.contains(['.', 'e', 'E']);
    match text {
        "" => DataType::Null,
        "true" | "false" => DataType::Boolean,
        _ if text.parse::<i64>().is_ok_and(|number| number.to_string() == text) => DataType::Int64,
        _ if !is_whole && text.trim() == text && serde_json::from_str::<f64>(text).is_ok() => {
            DataType::Float64
        }
        _ => DataType::Utf8View,
    }
}

fn common_type(first: &DataType, second: &DataType) -> DataType {
    if first == second {
        first.clone()
    } else if first.is_nested() || second.is_nested() || first.is_temporal() != second.is_temporal()
    {
        DataType::Utf8View
    } else if first.is_integer() && second.is_integer() {
        DataType::Int64
    } else if first.is_numeric()
        && second.is_numeric()
        && (first.is_floating() || second.is_floating())
    {
        DataType::Float64
    } else {
        datafusion::logical_expr::binary::type_union_coercion(first, second)
            .unwrap_or(DataType::Utf8View)
    }
}
