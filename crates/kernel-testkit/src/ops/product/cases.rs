//! The list of cases.
//!
//! Sizes straddle what tuned kernels are built from: paths for one row and for up to 8, tiles of up to 12 rows, panels
//! of 4 to 64 columns, and blocks of about 256 along each dimension.

use std::fmt;

use kernel_api::{Format, KernelKey, Layout, Operation};
use kernel_measure::Rng;

use super::values::Values;
use crate::harness::executors::Threads;
use crate::harness::operand::Order;

/// The dimensions of a product, but for `n` and `k`.
#[derive(Clone, Copy, Debug)]
pub(super) enum Form {
    /// The leading dimensions of the activations.
    Plain([usize; 2]),
    Batched {
        x: [usize; 2],
        w: [usize; 2],
        m: usize,
    },
    Indexed {
        tokens: usize,
        used: usize,
        experts: usize,
        per_slot: bool,
    },
}

/// What a case checks beside the result.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Extra {
    Nothing,
    /// The promises about allocation and threads.
    Resources,
    /// A scope that refuses all scratch.
    NoScratch,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Case {
    pub(super) name: &'static str,
    pub(super) form: Form,
    pub(super) n: usize,
    pub(super) k: usize,
    pub(super) values: Values,
    pub(super) x: Order,
    pub(super) w: Order,
    pub(super) y: Order,
    pub(super) accumulate: bool,
    /// How far after a guard page the buffers start. Otherwise they end at one.
    pub(super) offset: Option<usize>,
    /// Further projections that share the activations.
    pub(super) partners: usize,
    pub(super) threads: Threads,
    pub(super) extra: Extra,
}

impl Case {
    /// Whether any kernel with the key must serve the case.
    pub(super) fn is_ordinary(&self) -> bool {
        self.x == Order::Packed && self.w == Order::Packed && self.offset.is_none_or(|offset| offset == 0)
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\": ", self.name)?;
        match self.form {
            Form::Plain([1, m]) => write!(f, "m = {m}"),
            Form::Plain(rows) => write!(f, "m = {rows:?}"),
            Form::Batched { x, w, m } => write!(f, "batches {x:?} × {w:?}, m = {m}"),
            Form::Indexed { tokens, used, experts, .. } => write!(f, "{tokens} tokens, {used} of {experts} experts"),
        }?;
        write!(f, ", n = {}, k = {}, executor {:?}", self.n, self.k, self.threads)?;
        self.offset.map_or(Ok(()), |offset| write!(f, ", offset {offset}"))
    }
}

pub(super) fn for_key(key: &KernelKey, full: bool, rng: &mut Rng) -> Vec<Case> {
    let mut list = List { key, full, rng, cases: Vec::new() };
    list.layouts();
    list.resources();
    list.columns();
    match key.operation() {
        Operation::BatchedMatmul => list.batches(),
        Operation::IndexedMatmul => list.experts(),
        _ => list.projections(),
    }
    // The other operations usually run on the tiles of the plain one.
    if full || key.operation() == Operation::Matmul {
        list.shapes();
        list.values();
        list.offsets();
    }
    list.cases
}

/// The cases behind a committed digest. Changing them changes every digest.
pub(super) fn for_digest(key: &KernelKey) -> Vec<Case> {
    let mut list = List { key, full: false, rng: &mut Rng::new(0), cases: Vec::new() };
    for shape in [[1, 37, 288], [5, 19, 96], [14, 35, 32]] {
        list.add("digest", shape);
    }
    if key.operation() == Operation::Matmul {
        list.add("digest", [13, 18, 576]);
        list.add("digest", [4, 37, 64]).values = Values::ExtremeCodes { first: 0 };
        list.add("digest", [2, 21, 64]).values = Values::ExtremeScales;
        list.add("digest", [Values::SPECIAL_ROWS, 3, 288]).values = Values::SpecialActivations { first: 0 };
    }
    list.cases
}

struct List<'a> {
    key: &'a KernelKey,
    full: bool,
    rng: &'a mut Rng,
    cases: Vec<Case>,
}

impl List<'_> {
    /// Outputs of one column, which kernels may take as lists of dot products.
    fn columns(&mut self) {
        if self.key.format() != Format::F32 {
            return;
        }
        for (rows, k, gaps) in [(2, 16, false), (37, 80, false), (21, 48, true), (150, 1040, false)] {
            let is_batched = self.key.operation() == Operation::BatchedMatmul;
            let case = self.add("one column", [rows, 1, k]);
            (case.accumulate, case.threads) = (gaps, Threads::Three);
            if gaps {
                (case.x, case.w) = (Order::Gaps, Order::Gaps);
            }
            case.offset = (k > 1024).then_some(20);
            if is_batched {
                case.form = Form::Batched { x: [1, rows], w: [1, rows], m: 1 };
            }
        }
    }

    /// Adds a case in which a matrix of weights meets about `m` rows, with `k` rounded up to whole blocks.
    fn add(&mut self, name: &'static str, [m, n, k]: [usize; 3]) -> &mut Case {
        let form = match self.key.operation() {
            Operation::BatchedMatmul => Form::Batched { x: [1, 2], w: [1, 2], m },
            Operation::IndexedMatmul => Form::Indexed { tokens: m, used: 2, experts: 3, per_slot: m % 2 == 0 },
            _ => Form::Plain([1, m]),
        };
        let blocks = [self.key.weights(), self.key.activations()].map(|operand| operand.format().block_len());
        let k = (k..).find(|k| blocks.iter().all(|block| k % block == 0)).expect("there is a common multiple");
        self.cases.push(Case {
            name,
            form,
            n,
            k,
            values: Values::Typical,
            x: Order::Packed,
            w: Order::Packed,
            y: Order::Packed,
            accumulate: false,
            offset: None,
            partners: 0,
            threads: Threads::One,
            extra: Extra::Nothing,
        });
        self.cases.last_mut().expect("one was just added")
    }

    /// All of the choices in the full suite, and one in the quick suite.
    fn some_of<T: Copy>(&mut self, choices: &[T]) -> Vec<T> {
        if self.full { choices.to_vec() } else { vec![self.rng.pick(choices)] }
    }

    /// Row counts for the paths that a kernel has.
    fn row_counts(&mut self) -> [usize; 3] {
        [1, 2 + self.rng.below(7), 9 + self.rng.below(12)]
    }

    fn shapes(&mut self) {
        self.add("one output", [1, 1, 1]);
        self.add("whole panels", [1, 128, 512]);
        self.add("whole tiles", [24, 64, 256]);
        for m in (1..=13).chain([17, 25]) {
            let (n, k) = (1 + self.rng.below(70), self.rng.pick(&[1, 7, 32, 45, 96, 255, 288, 513, 576]));
            self.add("row tails", [m, n, k]);
        }
        for k in [32, 96, 288, 576] {
            let m = self.row_counts();
            self.some_of(&m).into_iter().for_each(|m| _ = self.add("tails in k", [m, 65, k]));
        }
        self.add("long rows", [2, 17, 4128]);
        self.add("long rows", [9, 5, 2080]);
        self.add("many rows", [301, 5, 32]);
        self.add("many columns", [1, 301, 32]);
        self.add("many columns", [9, 301, 32]);
        let common = [Format::F32, Format::F16, Format::Q8_0, Format::Q4_K].contains(&self.key.format());
        if self.key.operation() == Operation::Matmul && (self.full || common) {
            self.add("several blocks", [307, 311, 260]).threads = Threads::Three;
        }
        for _ in 0..if self.full { 8 } else { 0 } {
            let shape = [40, 140, 800].map(|most| 1 + self.rng.below(most));
            self.add("random shape", shape);
        }
    }

    fn values(&mut self) {
        for m in self.row_counts() {
            // Each row of activations has its own pattern, so a single row needs several calls to meet them.
            for first in (0..4).step_by(m) {
                self.add("extreme codes", [m, 37, 288]).values = Values::ExtremeCodes { first };
            }
            self.add("extreme scales", [m, 21, 288]).values = Values::ExtremeScales;
            for first in (0..Values::SPECIAL_ROWS).step_by(m) {
                self.add("special activations", [m, 3, 288]).values = Values::SpecialActivations { first };
            }
        }
    }

    fn offsets(&mut self) {
        let step = if self.full { 1 } else { 8 };
        for first in (0..64).step_by(step) {
            let (offset, m) = (first + self.rng.below(step), self.rng.pick(&[1, 1, 3, 9]));
            self.add("byte offset", [m, 17, 40]).offset = Some(offset);
        }
        self.add("start at a guard page", [2, 3, 1]).offset = Some(0);
    }

    fn layouts(&mut self) {
        self.add("no rows", [0, 5, 32]);
        self.add("no columns", [3, 0, 32]);
        let counts = self.row_counts();
        for m in self.some_of(&counts) {
            self.add("k = 0", [m, 19, 0]);
            self.add("k = 0, accumulating", [m, 19, 0]).accumulate = true;
            let case = self.add("gaps between rows", [m, 35, 70]);
            (case.x, case.w, case.y) = (Order::Gaps, Order::Gaps, Order::Gaps);
            self.add("weights with stride 0", [m, 18, 64]).w = Order::Repeated;
            self.add("activations with stride 0", [m, 18, 64]).x = Order::Repeated;
            if self.key.weights().layout() == Layout::Strided {
                self.add("gaps between values", [m, 18, 70]).w = Order::Spread;
            }
            if self.key.weights().layout() == Layout::Prepared && self.key.format().is_dense() {
                self.add("prepared from a transposed view", [m, 37, 70]).w = Order::Transposed;
            }
        }
        for m in counts {
            let case = self.add("strided, accumulating output", [m, 19, 288]);
            (case.y, case.accumulate) = (Order::Gaps, true);
        }
    }

    fn resources(&mut self) {
        let counts = self.row_counts();
        for m in self.some_of(&counts) {
            self.add("warm call", [m, 33, 288]).extra = Extra::Resources;
            self.add("no scratch", [m, 9, 64]).extra = Extra::NoScratch;
        }
        // Large enough that a kernel wakes threads. Accumulating shows any output that is stored twice.
        let mut executors = self.some_of(&Threads::MISBEHAVING);
        executors.push(Threads::Three);
        if !self.full && self.key.operation() != Operation::Matmul {
            executors.remove(self.rng.below(2));
        }
        for threads in executors {
            let (m, n) = self.rng.pick(&[(1, 530), (4, 400), (14, 200)]);
            let n = if self.key.operation() == Operation::Matmul { n } else { n / 2 };
            let case = self.add("threads", [m, n, 768]);
            (case.threads, case.accumulate) = (threads, true);
            if threads == Threads::ReversesTasks {
                case.extra = Extra::Resources;
            }
        }
    }

    fn projections(&mut self) {
        self.add("leading dimensions", [0, 9, 64]).form = Form::Plain([2, 3]);
        let case = self.add("leading dimensions that no stride flattens", [0, 9, 64]);
        (case.form, case.x, case.y) = (Form::Plain([3, 2]), Order::Interleaved, Order::Interleaved);
        for m in self.row_counts() {
            let case = self.add("shared activations", [m, 21, 256]);
            (case.partners, case.accumulate, case.extra) = (2, m % 2 == 0, Extra::Resources);
        }
        let case = self.add("shared activations", [3, 70, 512]);
        (case.partners, case.threads) = (7, Threads::Three);
    }

    fn batches(&mut self) {
        let batches = [
            ("matching batches", [2, 3], [2, 3], Order::Packed),
            ("broadcast weights", [2, 3], [1, 1], Order::Packed),
            ("broadcast activations", [1, 1], [2, 2], Order::Packed),
            ("broadcast on both sides", [2, 1], [1, 3], Order::Packed),
            ("grouped heads", [2, 6], [2, 2], Order::Packed),
            ("interleaved heads", [1, 9], [1, 3], Order::Interleaved),
            ("batches with stride 0", [2, 2], [2, 2], Order::SameMatrix),
            ("no batches", [0, 2], [0, 2], Order::Packed),
        ];
        for (name, x, w, order) in batches {
            for m in self.some_of(&[1, 2, 5]) {
                let case = self.add(name, [m, 19, 40]);
                (case.form, case.x, case.w) = (Form::Batched { x, w, m }, order, order);
                case.y = if order == Order::Interleaved { order } else { Order::Packed };
            }
        }
    }

    fn experts(&mut self) {
        let choices = [
            ("unused experts", 1, 3, 8),
            ("more slots than experts", 3, 4, 2),
            ("one expert", 11, 1, 1),
            ("uneven groups", 23, 2, 5),
            ("no slots", 3, 0, 2),
        ];
        for (name, tokens, used, experts) in choices {
            for per_slot in self.some_of(&[false, true]) {
                self.add(name, [0, 19, 64]).form = Form::Indexed { tokens, used, experts, per_slot };
            }
        }
    }
}
