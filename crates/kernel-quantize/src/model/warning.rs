//! What a user should know of a conversion that goes ahead.

use std::collections::HashMap;
use std::fmt;

/// Where a conversion departs from what was asked, or may lose more than expected. It is safe to print to a terminal.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Warning {
    /// llama.cpp 1.0 has no such architecture, so matrices whose role is not known are copied.
    UnknownArchitecture {
        /// The value of `general.architecture`.
        architecture: String,
        /// The matrices that are copied for this reason.
        copied: Vec<String>,
    },
    /// These tensors' rows are not whole blocks of the format that was chosen.
    Unfit(Vec<String>),
    /// These tensors are not written as F8_E4M3, since llama.cpp might not apply their scale.
    ScaleNotRead(Vec<String>),
    /// These tensors are written as F8_E4M3 without a scale, which a reader might not apply.
    Unscaled(Vec<String>),
    /// llama-imatrix does not measure these tensors, so they get a format that needs no importance.
    Unmeasured(Vec<String>),
    /// These tensors' formats need importance that is not there. The sizes are right, but the model cannot be saved.
    ImportanceMissing(Vec<String>),
    /// The importance file has no entry for these tensors.
    EvenImportance(Vec<String>),
    /// The [`ImportanceFilter`](super::ImportanceFilter) leaves no entry, so there is no importance.
    ImportanceFilteredOut,
    /// This mix loses much without importance.
    WantsImportance(&'static str),
    /// These patterns of [llama-quantize's kind](super::Override::llama_cpp) match no matrix.
    UnusedPatterns(Vec<String>),
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (what, noun, names) = match self {
            Self::UnknownArchitecture { architecture, copied } => {
                write!(
                    f,
                    "the architecture {architecture:?} is not known, so only matrices in known roles are converted"
                )?;
                return if copied.is_empty() { Ok(()) } else { write!(f, ", and these are copied: {}", kinds(copied)) };
            }
            Self::ImportanceFilteredOut => return f.write_str("every entry of the importance file is left out"),
            Self::WantsImportance(mix) => return write!(f, "{mix} loses much without importance"),
            Self::UnusedPatterns(names) => ("no matrix of weights matches", "pattern", names),
            Self::Unfit(names) => ("blocks do not divide the rows, so another format stands in", "tensor", names),
            Self::ScaleNotRead(names) => {
                ("llama.cpp might not apply the scale that F8_E4M3 needs, so another format stands in", "tensor", names)
            }
            Self::Unscaled(names) => ("F8_E4M3 is written without a scale, and loses small values", "tensor", names),
            Self::Unmeasured(names) => {
                ("llama-imatrix gives no importance here, so a format that needs none stands in", "tensor", names)
            }
            Self::ImportanceMissing(names) => ("importance is missing, which only a dry run allows", "tensor", names),
            Self::EvenImportance(names) => {
                ("the importance file has no entry, so all columns count alike", "tensor", names)
            }
        };
        let (count, plural) = (names.len(), if names.len() == 1 { "" } else { "s" });
        write!(f, "{what}: {count} {noun}{plural}, starting with {:?}", names.first().map_or("", String::as_str))
    }
}

/// The names, with those that differ only in their layer's number as one.
fn kinds(names: &[String]) -> String {
    let (mut firsts, mut counts) = (Vec::new(), HashMap::<Vec<&str>, usize>::new());
    for name in names {
        let kind: Vec<_> = name.split('.').filter(|part| part.parse::<usize>().is_err()).collect();
        let count = counts.entry(kind.clone()).or_default();
        firsts.extend((*count == 0).then_some((name, kind)));
        *count += 1;
    }
    let describe = |(name, kind): &(&String, Vec<&str>)| match counts[kind] - 1 {
        0 => format!("{name:?}"),
        more => format!("{name:?} and {more} like it"),
    };
    firsts.iter().map(describe).collect::<Vec<_>>().join(", ")
}
