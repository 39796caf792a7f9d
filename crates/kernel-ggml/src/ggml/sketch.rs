//! Small graphs of our own, made by ggml's constructors. They show where things lie, and what ggml makes of them.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::marker::PhantomData;
use std::{ptr, slice};

use super::api::{Api, InitParams, required, text};
use super::raw::{Header, Object, PARAMETERS, Raw};

/// Room for the tensors of any one sketch, with their data.
const ROOM: usize = 1 << 18;

/// Room for the nodes, and for the leaves, of any one graph that a sketch builds.
const NODES: usize = 32;

/// ggml has had more types than this since before it had custom operations, and does not say how many.
const OLDEST_TYPES: u32 = 36;

/// This ggml's number for a type of elements.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Type(pub(super) u32);

/// A tensor of a [`Sketch`].
#[derive(Clone, Copy)]
pub(crate) struct Handle<'s>(pub(super) *mut Raw, PhantomData<&'s ()>);

impl Handle<'_> {
    pub(super) fn header(self) -> Header {
        // SAFETY: the sketch keeps the tensor, which is at least as large as ours if any field is read.
        unsafe { (*self.0).header }
    }

    pub(crate) fn address(self) -> *const Raw {
        self.0
    }

    /// The place of the one parameter that has these bits.
    pub(crate) fn parameter_with(self, bits: u32) -> Result<usize, String> {
        let places: Vec<_> = (0..PARAMETERS).filter(|&place| self.header().parameters[place] as u32 == bits).collect();
        <[usize; 1]>::try_from(places).map(|[place]| place).map_err(|_| "a parameter is stored in another way".into())
    }

    /// The places of the parameters that are not 0.
    pub(crate) fn parameters_in_use(self) -> impl Iterator<Item = usize> {
        let parameters = self.header().parameters;
        (0..PARAMETERS).filter(move |&place| parameters[place] != 0)
    }

    /// The place of a tensor among the sources.
    pub(crate) fn place_of(self, source: Self) -> Result<usize, String> {
        let place = self.header().sources.iter().position(|&each| each == source.0);
        place.ok_or_else(|| "an operand is stored in another way".to_owned())
    }
}

/// `ggml_custom_op_t`: the node, the thread's index, the number of threads and a pointer of the caller's.
pub(super) type Custom = unsafe extern "C" fn(*mut Raw, c_int, c_int, *mut c_void);

/// A `ggml_context`. A constructor aborts the process on operands that do not suit each other.
pub(crate) struct Sketch<'a> {
    api: &'a Api,
    pub(super) context: Object,
    seed: Cell<u32>,
}

impl<'a> Sketch<'a> {
    pub(crate) fn new(api: &'a Api) -> Self {
        Self::with_room(api, ROOM)
    }

    pub(super) fn with_room(api: &'a Api, bytes: usize) -> Self {
        // SAFETY: ggml allocates the memory, or aborts.
        let context = unsafe { (api.base.init)(InitParams { bytes, memory: ptr::null_mut(), leaves_data_out: false }) };
        Self { api, context, seed: Cell::new(1) }
    }

    /// Whether this ggml has the function `ggml_` and this name.
    pub(crate) fn exports(&self, name: &str) -> bool {
        // SAFETY: it is never called.
        unsafe { required::<unsafe extern "C" fn()>(self.api.library, &format!("ggml_{name}")) }.is_ok()
    }

    /// One of the types that every ggml has, by its name.
    pub(crate) fn type_named(&self, name: &str) -> Result<Type, String> {
        // SAFETY: each number is a type's, whose name is null or a constant.
        let is_named = |number: &u32| unsafe { text((self.api.base.type_name)(*number)) }.eq_ignore_ascii_case(name);
        (0..OLDEST_TYPES).find(is_named).map(Type).ok_or_else(|| format!("this ggml has no type {name}"))
    }

    /// A tensor whose byte at each offset is `byte(offset)`. The lengths are innermost first.
    pub(crate) fn tensor(&self, element: Type, lengths: &[i64], byte: impl Fn(usize) -> u8) -> Handle<'_> {
        // SAFETY: there are as many lengths as stated, and ggml gives the tensor that many bytes or aborts.
        unsafe {
            let tensor = (self.api.base.new_tensor)(self.context, element.0, lengths.len() as c_int, lengths.as_ptr());
            let data = (self.api.base.get_data)(tensor);
            (0..(self.api.base.nbytes)(tensor)).for_each(|offset| data.add(offset).write(byte(offset)));
            Handle(tensor, PhantomData)
        }
    }

    /// Arbitrary blocks. With the second bit of each byte clear, no scale or value of any format is infinite.
    pub(crate) fn blocks(&self, element: Type, lengths: &[i64]) -> Handle<'_> {
        self.tensor(element, lengths, |_| self.noise() & 0xbf)
    }

    /// Arbitrary values of either sign, about 1 in size. The type is F32 or F16.
    pub(crate) fn floats(&self, name: &str, lengths: &[i64]) -> Result<Handle<'_>, String> {
        // The last byte of a value has its sign and most of its exponent.
        let (size, exponent, free_bits) = if name == "F32" { (4, 0x3f, 0x80) } else { (2, 0x38, 0x87) };
        let byte = |offset| if (offset + 1) % size == 0 { exponent | self.noise() & free_bits } else { self.noise() };
        Ok(self.tensor(self.type_named(name)?, lengths, byte))
    }

    pub(crate) fn indices(&self, lengths: &[i64], values: &[i32]) -> Result<Handle<'_>, String> {
        Ok(self.tensor(self.type_named("I32")?, lengths, |offset| values[offset / 4].to_ne_bytes()[offset % 4]))
    }

    fn noise(&self) -> u8 {
        self.seed.set(self.seed.get().wrapping_mul(1_664_525).wrapping_add(1_013_904_223));
        (self.seed.get() >> 24) as u8
    }

    /// A graph that computes these results.
    pub(super) fn graph(&self, results: &[Handle<'_>]) -> Object {
        // SAFETY: the tensors are live, and ggml aborts if there is no room.
        unsafe {
            let graph = (self.api.base.new_graph_custom)(self.context, NODES, false);
            results.iter().for_each(|result| (self.api.base.build_forward_expand)(graph, result.0));
            graph
        }
    }

    /// Gives the values of an F32 or I32 result, and leaves NaN or -1 in their place.
    pub(crate) fn take_values(&self, result: Handle<'_>) -> Vec<f32> {
        // SAFETY: the sketch has allocated the tensor, and nothing is computing it.
        let bytes = unsafe { slice::from_raw_parts_mut(result.header().data, (self.api.base.nbytes)(result.0)) };
        let is_integer = self.type_named("I32") == Ok(Type(result.header().element_type));
        let value =
            |bytes: &[u8; 4]| if is_integer { i32::from_ne_bytes(*bytes) as f32 } else { f32::from_ne_bytes(*bytes) };
        let values = bytes.as_chunks().0.iter().map(value).collect();
        bytes.fill(0xff);
        values
    }

    pub(super) fn bytes(&self, tensor: Handle<'_>) -> Vec<u8> {
        // SAFETY: the sketch has allocated the tensor, and nothing is computing it.
        unsafe { slice::from_raw_parts(tensor.header().data, (self.api.base.nbytes)(tensor.0)) }.to_vec()
    }
}

impl Drop for Sketch<'_> {
    fn drop(&mut self) {
        // SAFETY: no handle outlives the sketch.
        unsafe { (self.api.base.free)(self.context) };
    }
}

/// An argument of a constructor.
trait Argument {
    type InC;
    fn in_c(self) -> Self::InC;
}

impl Argument for Handle<'_> {
    type InC = *mut Raw;
    fn in_c(self) -> *mut Raw {
        self.0
    }
}

impl<T> Argument for &T {
    type InC = *const T;
    fn in_c(self) -> *const T {
        self
    }
}

macro_rules! plain_arguments {
    ($($number:ty),*) => {$(
        impl Argument for $number {
            type InC = Self;
            fn in_c(self) -> Self {
                self
            }
        }
    )*};
}
plain_arguments!(bool, f32, i32, i64, usize);

/// Declares methods that call `ggml_` and their name, or fail if this ggml has no such function.
macro_rules! constructors {
    (nodes { $($node:ident($($a:ident: $A:ty),*);)* } setters { $($setter:ident($($b:ident: $B:ty),*);)* }) => {
        #[allow(clippy::too_many_arguments, reason = "they are ggml's")]
        impl Sketch<'_> {
            $(pub(crate) fn $node<'s>(&'s self, $($a: $A),*) -> Result<Handle<'s>, String> {
                type Function<'s> = unsafe extern "C" fn(Object, $(<$A as Argument>::InC),*) -> *mut Raw;
                // SAFETY: the signature is that of `ggml.h`, and the tensors are live.
                unsafe {
                    let function: Function<'s> = required(self.api.library, concat!("ggml_", stringify!($node)))?;
                    Ok(Handle(function(self.context, $($a.in_c()),*), PhantomData))
                }
            })*

            $(pub(crate) fn $setter<'s>(&'s self, $($b: $B),*) -> Result<(), String> {
                type Function<'s> = unsafe extern "C" fn($(<$B as Argument>::InC),*);
                // SAFETY: the arguments are those of `ggml.h`, any result fits a register, and the tensors are live.
                unsafe {
                    let function: Function<'s> = required(self.api.library, concat!("ggml_", stringify!($setter)))?;
                    function($($b.in_c()),*);
                }
                Ok(())
            })*
        }
    };
}

constructors! {
    nodes {
        view_1d(tensor: Handle<'s>, len: i64, offset: usize);
        get_rows(table: Handle<'s>, rows: Handle<'s>);
        mul_mat(weights: Handle<'s>, activations: Handle<'s>);
        mul_mat_id(experts: Handle<'s>, activations: Handle<'s>, ids: Handle<'s>);
        flash_attn_ext(
            queries: Handle<'s>, keys: Handle<'s>, values: Handle<'s>, mask: Handle<'s>,
            scale: f32, max_bias: f32, soft_cap: f32
        );
        flash_attn_ext_rows(
            queries: Handle<'s>, keys: Handle<'s>, values: Handle<'s>, mask: Handle<'s>, lists: Handle<'s>,
            scale: f32, max_bias: f32, soft_cap: f32
        );
        add(a: Handle<'s>, b: Handle<'s>);
        mul(a: Handle<'s>, b: Handle<'s>);
        scale_bias(rows: Handle<'s>, factor: f32, bias: f32);
        rms_norm(rows: Handle<'s>, epsilon: f32);
        norm(rows: Handle<'s>, epsilon: f32);
        l2_norm(rows: Handle<'s>, epsilon: f32);
        silu(rows: Handle<'s>);
        gelu(rows: Handle<'s>);
        gelu_erf(rows: Handle<'s>);
        gelu_quick(rows: Handle<'s>);
        sigmoid(rows: Handle<'s>);
        softplus(rows: Handle<'s>);
        tanh(rows: Handle<'s>);
        exp(rows: Handle<'s>);
        relu(rows: Handle<'s>);
        reglu_swapped(both: Handle<'s>);
        swiglu(both: Handle<'s>);
        geglu_split(gate: Handle<'s>, up: Handle<'s>);
        geglu_erf_split(gate: Handle<'s>, up: Handle<'s>);
        geglu_quick_split(gate: Handle<'s>, up: Handle<'s>);
        swiglu_oai(gate: Handle<'s>, up: Handle<'s>, slope: f32, limit: f32);
        swiglu_clamp(gate: Handle<'s>, up: Handle<'s>, limit: f32);
        soft_max_ext(rows: Handle<'s>, mask: Handle<'s>, scale: f32, max_bias: f32);
        rope_multi(
            rows: Handle<'s>, positions: Handle<'s>, factors: Handle<'s>, values: i32, sections: &'s [i32; 4], mode: i32,
            original_context: i32, base: f32, frequency_scale: f32, strength: f32, magnitude: f32, fast: f32, slow: f32
        );
        sum_rows(rows: Handle<'s>);
        argsort(rows: Handle<'s>, order: i32);
        top_k(rows: Handle<'s>, count: i32);
        ssm_conv(inputs: Handle<'s>, weights: Handle<'s>);
        ssm_scan(
            states: Handle<'s>, inputs: Handle<'s>, steps: Handle<'s>, a: Handle<'s>, b: Handle<'s>, c: Handle<'s>,
            ids: Handle<'s>, snapshots: i64
        );
        gated_delta_net(
            queries: Handle<'s>, keys: Handle<'s>, values: Handle<'s>, gates: Handle<'s>, strengths: Handle<'s>,
            state: Handle<'s>, snapshots: i64
        );
    }
    setters {
        soft_max_add_sinks(node: Handle<'s>, sinks: Handle<'s>);
        rope_set_offset(node: Handle<'s>, first: i32);
        rope_set_truncate(node: Handle<'s>, truncate: bool);
        set_output(tensor: Handle<'s>);
        prec_set_acc(node: Handle<'s>, precision: i32);
        prec_set_src(node: Handle<'s>, precision: i32, source: i32);
        mul_mat_set_prec(node: Handle<'s>, precision: i32);
        flash_attn_ext_set_prec(node: Handle<'s>, precision: i32);
        flash_attn_ext_set_n_kv_max(node: Handle<'s>, positions: i32);
        flash_attn_ext_add_sinks(node: Handle<'s>, sinks: Handle<'s>);
    }
}

impl Sketch<'_> {
    /// A node of one value, for which each of ggml's threads calls `function`.
    pub(super) fn custom<'s>(&'s self, sources: &[Handle<'s>], function: Custom) -> Result<Handle<'s>, String> {
        type Sources = *const *mut Raw;
        type Function =
            unsafe extern "C" fn(Object, u32, i64, i64, i64, i64, Sources, c_int, Custom, c_int, Object) -> *mut Raw;
        const ALL_THREADS: c_int = -1;
        let (element, sources) = (self.type_named("F32")?.0, sources.iter().map(|each| each.0).collect::<Vec<_>>());
        let (first, count) = (sources.as_ptr(), sources.len() as c_int);
        // SAFETY: the signature is that of `ggml.h`, and the tensors are live.
        let node = unsafe {
            let custom: Function = required(self.api.library, "ggml_custom_4d")?;
            custom(self.context, element, 1, 1, 1, 1, first, count, function, ALL_THREADS, Object::NULL)
        };
        Ok(Handle(node, PhantomData))
    }
}
