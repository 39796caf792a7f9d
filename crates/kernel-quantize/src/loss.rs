//! What quantising lost.

use std::ops::AddAssign;

/// How far the decoded values lie from the given ones, with no regard to importance.
///
/// The default is that of no values, and `+=` joins the losses of a tensor's parts.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Loss {
    pub(crate) squared_error: f64,
    pub(crate) squared_values: f64,
}

impl Loss {
    /// The sum of the squared differences between the given and the decoded values.
    pub fn squared_error(&self) -> f64 {
        self.squared_error
    }

    /// The root of the squared error over the sum of the given values' squares, or 0 if all of those are 0.
    pub fn relative_error(&self) -> f64 {
        if self.squared_values == 0.0 { 0.0 } else { (self.squared_error / self.squared_values).sqrt() }
    }
}

impl AddAssign for Loss {
    fn add_assign(&mut self, other: Self) {
        self.squared_error += other.squared_error;
        self.squared_values += other.squared_values;
    }
}
