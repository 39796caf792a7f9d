//! A metadata key to set in the new file.

use std::str::FromStr;

use super::error::ParseError;

/// Sets a metadata key in the new file. The mixes see the new value too.
///
/// It is parsed from llama.cpp's `KEY=TYPE:VALUE`, where `TYPE` is `int`, `float`, `bool` or `str`.
#[derive(Clone, Debug, PartialEq)]
pub struct KeyOverride {
    /// The key, which the model need not have.
    pub key: String,
    /// Its new value.
    pub value: KeyValue,
}

/// A value at the width that llama.cpp expects.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum KeyValue {
    /// `int:`
    U32(u32),
    /// `float:`
    F32(f32),
    /// `bool:`
    Bool(bool),
    /// `str:`
    String(String),
}

impl FromStr for KeyOverride {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let parts = text.split_once('=').and_then(|(key, rest)| Some((key, rest.split_once(':')?)));
        let usage = || ParseError("write it as KEY=TYPE:VALUE, where TYPE is int, float, bool or str".into());
        let (key, (kind, value)) = parts.filter(|(key, _)| !key.is_empty()).ok_or_else(usage)?;
        let (parsed, expected) = match kind {
            "int" => (value.parse().ok().map(KeyValue::U32), "an integer from 0 to 4294967295"),
            "float" => (value.parse().ok().filter(|it: &f32| it.is_finite()).map(KeyValue::F32), "a finite number"),
            "bool" => (value.parse().ok().map(KeyValue::Bool), "true or false"),
            "str" => (Some(KeyValue::String(value.into())), "text"),
            _ => return Err(usage()),
        };
        Ok(Self { key: key.into(), value: parsed.ok_or_else(|| ParseError(format!("{value:?} is not {expected}")))? })
    }
}
