//! llama.cpp's mixes: a base format, and more or fewer bits for matrices in certain roles and layers.

mod place;
mod table;

use std::fmt;
use std::str::FromStr;

use kernel_formats::Format;

pub(super) use self::place::Place;
use self::table::{ALIASES, FILE_TYPES, MIXES, Recipe};
use super::error::ParseError;
use super::roles::Role;

/// One of llama.cpp's mixes of formats, such as `Q4_K_M`. It is parsed from its name, in either case, or its number.
#[derive(Clone, Copy)]
pub struct Mix(&'static Recipe);

impl Mix {
    /// Every mix, from the most bits to the fewest, and then the dense ones.
    pub fn all() -> impl Iterator<Item = Self> {
        MIXES.iter().map(Self)
    }

    /// llama.cpp's name for it.
    pub fn name(self) -> &'static str {
        self.0.name
    }

    /// The value of `general.file_type`.
    pub(super) fn file_type(self) -> u32 {
        self.0.file_type
    }

    /// The format of the matrices that no rule names.
    pub(super) fn base(self) -> Format {
        self.0.base
    }

    /// Whether the mix has so few bits that llama.cpp makes it only with importance.
    pub(super) fn wants_importance(self) -> bool {
        self.0.wants_importance
    }

    /// The format for a matrix, whose blocks may not fit its rows. The base must be a quantised format.
    pub(super) fn choose(self, place: &Place) -> Format {
        let Recipe { base, rules, .. } = *self.0;
        let ruled = rules.iter().find(|(roles, applies, _)| roles.contains(&place.role) && applies(place));
        let ruled = ruled.map(|&(.., format)| format);
        let format = ruled.unwrap_or(base);
        let fits = place.row_len.is_multiple_of(base.block_len());
        let is_iq1_or_iq2 =
            [Format::IQ1_S, Format::IQ1_M, Format::IQ2_XXS, Format::IQ2_XS, Format::IQ2_S].contains(&base);
        match place.role {
            Role::Sensitive => Format::Q8_0,
            Role::Output if place.is_falcon() || !fits || base == Format::Q8_0 => Format::Q8_0,
            Role::Output => ruled.unwrap_or(Format::Q6_K),
            _ if is_iq1_or_iq2 => format,
            // Keys and values are a small share of these models.
            Role::Key | Role::Value if place.model.experts == 8 => Format::Q8_0,
            Role::Value if place.model.is_70b && [Format::Q3_K, Format::Q4_K].contains(&format) => Format::Q5_K,
            _ => format,
        }
    }
}

/// The `general.file_type` that llama.cpp gives a file in one format.
pub(super) fn file_type_of(format: Format) -> Option<u32> {
    let listed = FILE_TYPES.iter().find(|(each, _)| *each == format).map(|&(_, file_type)| file_type);
    listed.or_else(|| MIXES.iter().find(|mix| mix.base == format).map(|mix| mix.file_type))
}

impl FromStr for Mix {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let name = ALIASES.iter().find(|(alias, _)| alias.eq_ignore_ascii_case(text)).map_or(text, |(_, name)| name);
        let found =
            Self::all().find(|mix| mix.name().eq_ignore_ascii_case(name) || text.parse() == Ok(mix.file_type()));
        let names = || Self::all().map(Self::name).collect::<Vec<_>>().join(", ");
        found.ok_or_else(|| ParseError(format!("the mixes are {}", names())))
    }
}

impl PartialEq for Mix {
    fn eq(&self, other: &Self) -> bool {
        self.file_type() == other.file_type()
    }
}

impl Eq for Mix {}

impl fmt::Display for Mix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Debug for Mix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
