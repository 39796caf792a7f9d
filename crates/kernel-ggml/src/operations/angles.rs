//! A rotary embedding's table, which is worked out once for a batch and serves all of a graph's layers.

use std::sync::Mutex;

use kernel_dispatch::{Error, Pairs, Rotary, RotaryAxes, Yarn};

use crate::sync::lock;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Settings {
    /// Those of a head that are turned.
    pub(super) values: usize,
    pub(super) base: f32,
    pub(super) pairs: Pairs,
    pub(super) frequency_scale: f32,
    pub(super) magnitude: f32,
    pub(super) yarn: Option<Yarn>,
    pub(super) axes: Option<RotaryAxes>,
}

impl Settings {
    pub(super) fn rotary<'a>(&self) -> Rotary<'a> {
        let rotary = Rotary::new(self.values, self.base, self.pairs)
            .frequency_scale(self.frequency_scale)
            .magnitude(self.magnitude);
        let rotary = self.yarn.map_or(rotary, |yarn| rotary.yarn(yarn));
        self.axes.map_or(rotary, |axes| rotary.axes(axes))
    }

    pub(super) fn positions_of_a_token(&self) -> usize {
        if self.axes.is_some() { 4 } else { 1 }
    }
}

pub(crate) struct Angles {
    pub(super) settings: Settings,
    table: Mutex<Table>,
}

/// The turns, and what they were made of.
#[derive(Default)]
struct Table {
    positions: Vec<i32>,
    factors: Vec<f32>,
    turns: Vec<f32>,
}

impl Angles {
    pub(super) fn new(settings: Settings) -> Self {
        Self { settings, table: Mutex::default() }
    }

    /// Lends the table for these positions. With no `factors`, all are 1.
    pub(super) fn with_turns<R>(
        &self,
        positions: &[i32],
        factors: &[f32],
        work: impl FnOnce(&[f32]) -> Result<R, Error>,
    ) -> Result<R, Error> {
        let table = &mut *lock(&self.table);
        if table.positions != positions || table.factors != factors {
            let rotary = self.settings.rotary();
            let rotary = if factors.is_empty() { rotary } else { rotary.factors(factors) };
            table.positions.clear();
            resize(&mut table.turns, positions.len() / self.settings.positions_of_a_token() * rotary.turns_len())?;
            rotary.turns(positions, &mut table.turns)?;
            resize(&mut table.factors, factors.len())?.copy_from_slice(factors);
            resize(&mut table.positions, positions.len())?.copy_from_slice(positions);
        }
        work(&table.turns)
    }
}

fn resize<T: Copy + Default>(values: &mut Vec<T>, len: usize) -> Result<&mut [T], Error> {
    let bytes = len.saturating_mul(size_of::<T>());
    values.try_reserve_exact(len.saturating_sub(values.len())).map_err(|_| Error::OutOfMemory { bytes })?;
    values.resize(len, T::default());
    Ok(values)
}
