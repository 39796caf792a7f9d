//! Weights that an engine can keep: an owning handle, its prepared form, and a reference to either.

use std::any::Any;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use kernel_formats::Format;

use crate::error::Error;
use crate::key::operand::{Layout, OperandKey};
use crate::tensor::geometry::{Geometry, check_index};
use crate::tensor::panels::{PanelOrder, Panels};
use crate::tensor::scale::Scale;
use crate::tensor::view::TensorView;

/// A tensor in file order that keeps its bytes alive. Clones share them.
#[derive(Clone)]
pub struct Weights {
    owner: Arc<dyn AsRef<[u8]> + Send + Sync>,
    range: Range<usize>,
    geometry: Geometry,
    name: Option<Arc<str>>,
    scale: Arc<[f32]>,
    release: Option<Arc<dyn Fn(Range<usize>) + Send + Sync>>,
}

impl Weights {
    /// Takes ownership of `bytes`, whose length must match the shape exactly.
    pub fn new(
        format: Format,
        bytes: impl AsRef<[u8]> + Send + Sync + 'static,
        shape: &[usize],
    ) -> Result<Self, Error> {
        TensorView::new(format, bytes.as_ref(), shape)?;
        Self::shared(format, Arc::new(bytes), 0, shape)
    }

    /// Shares the tensor that starts `offset` bytes into `owner`, such as a mapped file.
    pub fn shared(
        format: Format,
        owner: Arc<dyn AsRef<[u8]> + Send + Sync>,
        offset: usize,
        shape: &[usize],
    ) -> Result<Self, Error> {
        let geometry = Geometry::packed(format, shape)?;
        let (needed, actual) = (offset.saturating_add(geometry.extent()), (*owner).as_ref().len());
        if needed > actual {
            return Err(Error::BufferSize { format, shape: shape.to_vec(), needed, actual });
        }
        Ok(Self { owner, range: offset..needed, geometry, name: None, scale: Arc::default(), release: None })
    }

    /// Names the tensor in error messages.
    #[must_use]
    pub fn named(self, name: &str) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Gives the weights a scale, as [`TensorView::with_scale`] does. Their prepared form keeps it.
    pub fn with_scale(self, factors: impl Into<Arc<[f32]>>) -> Result<Self, Error> {
        let scale = factors.into();
        Scale::new(&scale, &self.geometry)?;
        Ok(Self { scale, ..self })
    }

    /// Says how to give back memory that can be had again, such as the pages of a read-only mapping of a file.
    /// `release` gets a range of the owner's bytes that will not be read soon. They must read the same afterwards.
    #[must_use]
    pub fn with_release(self, release: impl Fn(Range<usize>) + Send + Sync + 'static) -> Self {
        Self { release: Some(Arc::new(release)), ..self }
    }

    /// Gives back the tensor's memory until it is next read, if its owner [can](Self::with_release). A dispatcher's
    /// `prepare` does this itself.
    pub fn release(&self) {
        self.release_part(0..self.range.len());
    }

    pub(crate) fn release_part(&self, bytes: Range<usize>) {
        if let Some(release) = &self.release {
            release(self.range.start + bytes.start..self.range.start + bytes.end);
        }
    }

    /// The name, if it has one.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// How the values are stored.
    pub fn format(&self) -> Format {
        self.geometry.format
    }

    /// The length of each axis, outermost first: `[n, k]` for a matrix.
    pub fn shape(&self) -> &[usize] {
        self.geometry.shape()
    }

    /// Borrows the tensor.
    #[inline]
    pub fn view(&self) -> TensorView<'_> {
        let bytes = &(*self.owner).as_ref()[self.range.clone()];
        TensorView { bytes, geometry: self.geometry, name: self.name(), scale: Scale(&self.scale) }
    }
}

impl<'a> From<&'a Weights> for TensorView<'a> {
    #[inline]
    fn from(weights: &'a Weights) -> Self {
        weights.view()
    }
}

impl fmt::Debug for Weights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Weights({} {:?})", self.format(), self.shape())
    }
}

/// Weights in the order that one kernel reads fastest. They live in memory only, and clones share them.
#[derive(Clone)]
pub struct Prepared(Form);

#[derive(Clone)]
enum Form {
    Unchanged(Weights),
    Reordered { data: Arc<dyn Any + Send + Sync>, geometry: Geometry, name: Option<Arc<str>>, scale: Arc<[f32]> },
}

impl Prepared {
    /// Wraps a kernel's own copy of the stored values of `source`, whose scale it keeps. The kernel finds the copy
    /// again with [`WeightsRef::prepared`].
    pub fn new(source: &TensorView<'_>, data: impl Any + Send + Sync) -> Self {
        let (name, scale) = (source.name.map(Arc::from), source.scale().into());
        Self(Form::Reordered { data: Arc::new(data), geometry: source.geometry, name, scale })
    }

    /// Replaces the scale, as [`TensorView::with_scale`] does.
    pub fn with_scale(mut self, factors: impl Into<Arc<[f32]>>) -> Result<Self, Error> {
        let factors = factors.into();
        Scale::new(&factors, self.geometry())?;
        let (Form::Unchanged(Weights { scale, .. }) | Form::Reordered { scale, .. }) = &mut self.0;
        *scale = factors;
        Ok(self)
    }

    /// Stands for weights that gain nothing from another order.
    pub fn unchanged(weights: Weights) -> Self {
        Self(Form::Unchanged(weights))
    }

    fn geometry(&self) -> &Geometry {
        match &self.0 {
            Form::Unchanged(weights) => &weights.geometry,
            Form::Reordered { geometry, .. } => geometry,
        }
    }

    /// The format that the weights came in.
    pub fn format(&self) -> Format {
        self.geometry().format
    }

    /// The shape that the weights came in.
    pub fn shape(&self) -> &[usize] {
        self.geometry().shape()
    }

    /// Decodes the chosen rows into `out`, as [`TensorView::decode_rows`] does, so that tied embeddings need only
    /// their prepared copy.
    ///
    /// # Errors
    ///
    /// If a row is out of range or `out` has another length. [`Error::Declined`] if the weights were reordered by a
    /// kernel that has no [`PanelOrder`].
    pub fn decode_rows(&self, rows: &[u32], out: &mut [f32]) -> Result<(), Error> {
        let (weights, geometry) = (WeightsRef::from(self), self.geometry());
        let Some(panels) = weights.readable_panels()? else { return weights.view.decode_rows(rows, out) };
        rows.iter().try_for_each(|&row| check_index("row", row as usize, geometry.rows()))?;
        Geometry::packed(Format::F32, &[rows.len(), geometry.row_len()])?.check_buffer(size_of_val(out), true)?;
        for (out, &row) in out.chunks_exact_mut(geometry.row_len()).zip(rows) {
            panels.decode_row(geometry, row as usize, out)?;
            weights.view.scale.apply(geometry, row as usize, out);
        }
        Ok(())
    }

    /// Copies rows into `out` as the bytes that a file holds, which lack any scale. Rows are counted through all
    /// leading dimensions.
    ///
    /// # Errors
    ///
    /// As for [`decode_rows`](Self::decode_rows).
    pub fn copy_rows(&self, rows: Range<usize>, out: &mut [u8]) -> Result<(), Error> {
        let (weights, geometry) = (WeightsRef::from(self), self.geometry());
        let panels = weights.readable_panels()?;
        let all = Geometry::packed(geometry.format, &[geometry.rows(), geometry.row_len()])?;
        let (chosen, bytes) = all.slice(0, rows.clone())?;
        chosen.check_buffer(out.len(), true)?;
        match panels {
            None => out.copy_from_slice(&weights.view.bytes[bytes]),
            Some(panels) => {
                out.chunks_exact_mut(panels.grid.row_bytes)
                    .zip(rows)
                    .for_each(|(out, row)| panels.copy_row(row, 0, out));
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Prepared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Prepared({} {:?})", self.format(), self.shape())
    }
}

/// The weights of one call. A [`TensorView`], [`&Weights`](Weights) or [`&Prepared`](Prepared) converts to it.
#[derive(Clone, Copy)]
pub struct WeightsRef<'a> {
    /// Has no bytes if the weights are reordered.
    view: TensorView<'a>,
    reordered: Option<&'a (dyn Any + Send + Sync)>,
}

impl<'a> WeightsRef<'a> {
    /// How the values are stored.
    #[inline]
    pub fn format(&self) -> Format {
        self.view.format()
    }

    /// The length of each axis, outermost first.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        self.view.shape()
    }

    /// The format and the layout class.
    #[inline]
    pub fn key(&self) -> OperandKey {
        if self.reordered.is_some() { OperandKey::new(self.format(), Layout::Prepared) } else { self.view.key() }
    }

    /// The weights as a view. Reordered weights have none, and give [`Error::Declined`].
    #[inline]
    pub fn view(&self) -> Result<TensorView<'a>, Error> {
        match self.reordered {
            None => Ok(self.view),
            Some(_) => Err(Error::Declined {
                reason: "prepared weights are not in file order; `Prepared::decode_rows` and `copy_rows` give their rows",
            }),
        }
    }

    /// What a kernel gave to [`Prepared::new`], if it has type `T`.
    #[inline]
    pub fn prepared<T: Any>(&self) -> Option<&'a T> {
        self.reordered?.downcast_ref()
    }

    /// The order and the panels of every matrix, if the weights were prepared in a [`PanelOrder`] of type `O`.
    #[inline]
    pub fn panels<O: PanelOrder>(&self) -> Option<(&'a O, &'a [u8])> {
        let panels = self.prepared::<Panels>()?;
        Some(((&*panels.order as &dyn Any).downcast_ref()?, panels.bytes()))
    }

    /// Where the values lie, for a thread that has time to [prefetch](crate::prefetch_line_far) them. Rows that are
    /// neighbours lie close. It is empty if a kernel has reordered them without a [`PanelOrder`].
    pub fn addresses(&self) -> Range<usize> {
        let Range { start, end } = self.prepared().map_or(self.view.bytes, Panels::bytes).as_ptr_range();
        start.addr()..end.addr()
    }

    /// The stored values, which are all that a kernel sees, and the scale.
    #[inline]
    pub(crate) fn split_scale(self) -> (Self, Scale<'a>) {
        (Self { view: self.view.stored(), ..self }, self.view.scale)
    }

    /// `None` if the weights are in file order.
    fn readable_panels(&self) -> Result<Option<&'a Panels>, Error> {
        let reason = "it cannot give back the rows of weights that it has prepared; keep the original weights too";
        self.reordered.map(|data| data.downcast_ref().ok_or(Error::Declined { reason })).transpose()
    }

    /// The tensor's name, if it has one.
    pub fn name(&self) -> Option<&'a str> {
        self.view.name
    }
}

impl fmt::Debug for WeightsRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "WeightsRef({} {:?})", self.key(), self.shape())
    }
}

impl<'a> From<TensorView<'a>> for WeightsRef<'a> {
    #[inline]
    fn from(view: TensorView<'a>) -> Self {
        Self { view, reordered: None }
    }
}

impl<'a> From<&TensorView<'a>> for WeightsRef<'a> {
    #[inline]
    fn from(view: &TensorView<'a>) -> Self {
        (*view).into()
    }
}

impl<'a> From<&'a Weights> for WeightsRef<'a> {
    #[inline]
    fn from(weights: &'a Weights) -> Self {
        weights.view().into()
    }
}

impl<'a> From<&'a Prepared> for WeightsRef<'a> {
    #[inline]
    fn from(prepared: &'a Prepared) -> Self {
        match &prepared.0 {
            Form::Unchanged(weights) => weights.into(),
            Form::Reordered { data, geometry, name, scale } => Self {
                view: TensorView { bytes: &[], geometry: *geometry, name: name.as_deref(), scale: Scale(scale) },
                reordered: Some(&**data),
            },
        }
    }
}
