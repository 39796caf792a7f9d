//! What a mix knows of a matrix: its role, how deep it lies, and what kind of model it is in.

use crate::model::facts::Facts;
use crate::model::roles::Role;

#[derive(Clone, Copy)]
pub(in crate::model) struct Place<'a> {
    pub(in crate::model) role: Role,
    pub(in crate::model) row_len: usize,
    pub(in crate::model) is_experts: bool,
    /// How many matrices of this role come before it.
    pub(in crate::model) ordinal: usize,
    /// The ordinal, or with experts the layer, since a layer then has several matrices in a role.
    pub(in crate::model) depth: usize,
    /// What `depth` is out of.
    pub(in crate::model) depths: usize,
    /// Whether there is an importance file.
    pub(in crate::model) is_weighted: bool,
    pub(in crate::model) model: &'a Facts,
}

impl Place<'_> {
    pub(super) fn is_falcon(&self) -> bool {
        self.model.architecture == "falcon"
    }
}
