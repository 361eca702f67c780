//! How the fields of a record find their columns.

/// What becomes of a field that has no column.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum UnknownFields {
    #[default]
    Reject,
    Drop,
    Add,
}

#[derive(Clone, Copy)]
pub(crate) struct Rules {
    pub unknown: UnknownFields,
    pub ignores_case: bool,
    /// The name of the column that is added for a field. `None` if there can be none.
    pub column_name: fn(&str) -> Option<String>,
}
