//! llama.cpp's mixes: a base format, and more or fewer bits for matrices in certain roles and layers.

mod place;
mod table;

use kernel_dispatch::Format;

pub use place::{Place, Role, places};

/// The `general.file_type` that llama.cpp shows as guessed.
pub const UNSTATED_FILE_TYPE: u32 = 1024;

/// Matrices in these roles get this format where the condition holds.
type Rule = (&'static [Role], fn(&Place) -> bool, Format);

pub struct Mix {
    pub name: &'static str,
    /// The value of `general.file_type`.
    pub file_type: u32,
    base: Format,
    /// The first that applies decides.
    rules: &'static [Rule],
}

impl Mix {
    pub fn parse(name: &str) -> Result<&'static Self, String> {
        let alias = table::ALIASES.iter().find(|(alias, _)| alias.eq_ignore_ascii_case(name));
        let name = alias.map_or(name, |(_, name)| name);
        table::MIXES.iter().find(|mix| mix.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
            format!("the mixes are {}", table::MIXES.iter().map(|mix| mix.name).collect::<Vec<_>>().join(", "))
        })
    }

    /// Whether the mix has so few bits that llama.cpp makes it only with importance.
    pub fn wants_importance(&self) -> bool {
        self.is_under_three_bits() || ["IQ3_XXS", "IQ3_XS", "Q2_K_S"].contains(&self.name)
    }

    fn is_under_three_bits(&self) -> bool {
        self.name.starts_with("IQ1") || self.name.starts_with("IQ2")
    }

    /// The format for a matrix, whose blocks may not fit its rows.
    pub fn choose(&self, place: &Place) -> Format {
        if self.base.is_dense() {
            return self.base;
        }
        let ruled = self.rules.iter().find(|(roles, applies, _)| roles.contains(&place.role) && applies(place));
        let ruled = ruled.map(|&(.., format)| format);
        let format = ruled.unwrap_or(self.base);
        let fits = place.row_len.is_multiple_of(self.base.block_len());
        match place.role {
            Role::Sensitive => Format::Q8_0,
            Role::Output if place.model.is_falcon || !fits || self.base == Format::Q8_0 => Format::Q8_0,
            Role::Output => ruled.unwrap_or(Format::Q6_K),
            _ if self.is_under_three_bits() => format,
            // Keys and values are a small share of these models.
            Role::Key | Role::Value if place.model.experts == 8 => Format::Q8_0,
            Role::Value if place.model.is_70b && [Format::Q3_K, Format::Q4_K].contains(&format) => Format::Q5_K,
            _ => format,
        }
    }
}

/// The `general.file_type` that llama.cpp gives a file in one format.
pub fn file_type_of(format: Format) -> Option<u32> {
    /// It has a number, but no mix.
    const NVFP4: u32 = 39;
    if format == Format::NVFP4 { Some(NVFP4) } else { Mix::parse(format.name()).ok().map(|mix| mix.file_type) }
}
