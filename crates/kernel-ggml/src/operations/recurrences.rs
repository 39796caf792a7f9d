//! `GATED_DELTA_NET` and `SSM_SCAN`. The result of each is its outputs, and then the snapshots of its new state.
//!
//! llama.cpp keeps the states in a cache with a row for each sequence. It lists the rows to start from, which the scan
//! reads itself and `GET_ROWS` fetches for the delta rule, and `CPY` puts the new state back. Where those nodes are
//! found, a state whose row stays the same is updated where it lies.

use kernel_dispatch::{Error, Operation, Recurrence, Scope, State, TensorView, TensorViewMut};

use super::part::{self, Part};
use super::step::{Dispatchers, Kind, Learned, Memory, Site, Step, Verdict, Work, require};
use crate::ggml::{Handle, Known, Operand, Sketch, Span, Tensor};

const FLOAT: usize = size_of::<f32>();

/// The trials' snapshots.
const SNAPSHOTS: i64 = 2;

/// How many nodes before a recurrence the fetching of its state is looked for.
const REACH: usize = 128;

struct Recurrences {
    operation: Operation,
    known: Known,
    /// The places of the operands, in the order of [`Recurrence`]'s constructor.
    operands: [usize; 5],
    state: usize,
    ids: Option<usize>,
}

impl Recurrences {
    fn learned<'s>(
        operation: Operation,
        node: Handle<'s>,
        given: [Handle<'s>; 5],
        state: Handle<'s>,
        ids: Option<Handle<'s>>,
    ) -> Result<Learned<'s>, String> {
        let (mut operands, state) = ([0; 5], node.place_of(state)?);
        for (place, operand) in operands.iter_mut().zip(given) {
            *place = node.place_of(operand)?;
        }
        let ids = ids.map(|ids| node.place_of(ids)).transpose()?;
        let sources = operands.into_iter().chain([state]).chain(ids).collect();
        // An older scan has no snapshots.
        let known = Known { sources, parameters: node.parameter_with(SNAPSHOTS as u32).into_iter().collect() };
        Ok(Learned { kind: Box::new(Self { operation, known, operands, state, ids }), trials: vec![node] })
    }
}

/// The constructors have changed, and abort on shapes that they do not expect. Operands of one value suit them all, and
/// show whether this is the one that we know.
fn singles<'s, const N: usize>(sketch: &'s Sketch<'_>) -> Result<[Handle<'s>; N], String> {
    let all = (0..N).map(|_| sketch.floats("F32", &[1])).collect::<Result<Vec<_>, _>>()?;
    Ok(std::array::from_fn(|index| all[index]))
}

pub(super) fn learn_delta_rule<'s>(sketch: &'s Sketch<'_>) -> Result<Learned<'s>, String> {
    let [q, k, v, gates, strengths, state] = singles(sketch)?;
    sketch.gated_delta_net(q, k, v, gates, strengths, state, SNAPSHOTS)?.parameter_with(SNAPSHOTS as u32)?;

    let floats = |lengths: &[i64]| sketch.floats("F32", lengths);
    let (q, k, v) = (floats(&[16, 2, 2, 2])?, floats(&[16, 2, 2, 2])?, floats(&[16, 4, 2, 2])?);
    let (gates, strengths, state) = (floats(&[16, 4, 2, 2])?, floats(&[1, 4, 2, 2])?, floats(&[16, 16, 4, 2])?);
    let node = sketch.gated_delta_net(q, k, v, gates, strengths, state, SNAPSHOTS)?;
    Recurrences::learned(Operation::DeltaRule, node, [q, k, v, gates, strengths], state, None)
}

pub(super) fn learn_scan<'s>(sketch: &'s Sketch<'_>) -> Result<Learned<'s>, String> {
    let ([states, inputs, steps, a, b, c], ids) = (singles(sketch)?, sketch.indices(&[1], &[0])?);
    sketch.ssm_scan(states, inputs, steps, a, b, c, ids, 1)?.place_of(ids)?;

    let floats = |lengths: &[i64]| sketch.floats("F32", lengths);
    let (states, inputs, steps) = (floats(&[16, 3, 4, 3])?, floats(&[3, 4, 2, 2])?, floats(&[4, 2, 2])?);
    let (a, b, c, ids) =
        (floats(&[1, 4])?, floats(&[16, 2, 2, 2])?, floats(&[16, 2, 2, 2])?, sketch.indices(&[2], &[2, 0])?);
    let node = sketch.ssm_scan(states, inputs, steps, a, b, c, ids, SNAPSHOTS)?;
    Recurrences::learned(Operation::SelectiveScan, node, [inputs, steps, a, b, c], states, Some(ids))
}

/// A node's operands, checked against its result.
struct Reading<'g> {
    operands: [Part; 5],
    /// The state of each sequence, or of each row of a cache.
    states: Tensor<'g>,
    ids: Option<Tensor<'g>>,
    output: [usize; 4],
    /// Snapshots, sequences, heads, value length and key length.
    state: [usize; 5],
}

impl Recurrences {
    fn read<'g>(&self, node: Tensor<'g>) -> Result<Reading<'g>, &'static str> {
        let [a, b, c, d, e] = self.operands.map(|place| Part::source(node, place));
        let (operands, values, keys) = match self.operation {
            Operation::DeltaRule => ([a?, b?, c?, d?, e?], 2, 1),
            _ => ([a?, b?.in_rows_of_one(), c?, d?, e?], 0, 3),
        };
        let (output @ [sequences, _, heads, len], [key_length, key_heads, ..]) =
            (part::shape(operands[values].lengths()), operands[keys].lengths());
        let is_alike = |other: &Part| other.lengths() == operands[keys].lengths() && other.lengths()[3] == sequences;
        let is_regular = is_alike(&operands[if keys == 1 { 0 } else { 4 }]) && heads.is_multiple_of(key_heads);
        require(is_regular, "its keys and its queries are shared out in different ways")?;

        let states = node.source(self.state).filter(|&states| states.is_packed() && Part::of(states).is_ok());
        let states = states
            .filter(|states| states.lengths()[..3] == [key_length, len, heads])
            .ok_or("its state has another shape")?;
        let ids = self.ids.map(|place| {
            node.source(place).filter(|&ids| lists(ids, sequences)).ok_or("it lists no row for each sequence")
        });
        let snapshots = self.known.parameters.first().map_or(1, |&place| node.parameter(place).max(0) as usize);
        let state = [snapshots, sequences, heads, len, key_length];
        let values = output.iter().product::<usize>() + state.iter().product::<usize>();
        require(
            snapshots > 0 && Part::of(node)?.span.addresses().len() == values * FLOAT,
            "its result has another shape",
        )?;
        Ok(Reading { operands, states, ids: ids.transpose()?, output, state })
    }
}

fn lists(ids: Tensor<'_>, sequences: usize) -> bool {
    ids.holds_indices() && ids.lengths() == [sequences, 1, 1, 1]
}

impl Kind for Recurrences {
    fn known(&self) -> &Known {
        &self.known
    }

    fn check(&self, node: Tensor<'_>) -> Verdict {
        self.read(node).map(drop)
    }

    fn step(&self, site: &Site<'_, '_>) -> Step {
        let reading = self.read(site.node()).expect("the node was admitted");
        let build = |copy: Option<&(usize, Span)>, fetch: Option<&Fetch<'_>>| {
            let (states, ids) = fetch.map_or((reading.states, reading.ids), |fetch| (fetch.cache, Some(fetch.ids)));
            let (states, row) = (states.span(), reading.state[2..].iter().product::<usize>() * FLOAT);
            let is_in_cache = |place: &&Span| ids.is_some() && states.contains(place);
            let offset = copy
                .map(|(_, place)| place)
                .filter(is_in_cache)
                .map(|place| place.addresses().start - states.addresses().start);
            let first_row = offset.filter(|offset| offset.is_multiple_of(row)).map(|offset| offset / row);
            let (read, written) = match first_row {
                Some(_) => (None, Some(states)),
                None => (Some(states), copy.map(|(_, place)| place.clone())),
            };
            let work = Recur {
                operation: self.operation,
                operands: reading.operands.each_ref().map(|part| part.operand),
                ids: ids.map(Tensor::operand),
                first_row,
                output: reading.output,
                state: reading.state,
            };
            let reads = reading.operands.iter().map(|part| part.span.clone()).chain(ids.map(Tensor::span)).chain(read);
            let nodes =
                [site.index].into_iter().chain(copy.map(|(index, _)| *index)).chain(fetch.map(|fetch| fetch.index));
            Step::on_spans(work, nodes, reads, [site.node().span()].into_iter().chain(written))
        };
        let copy = copy_back(site, &reading);
        let fetch = copy.as_ref().and_then(|&(last, _)| fetch(site, &reading, last));
        let fused = [fetch.as_ref(), None]
            .into_iter()
            .map(|fetch| build(copy.as_ref(), fetch))
            .find(|step| step.check().is_ok());
        fused.unwrap_or_else(|| build(None, None))
    }
}

fn has_two_operands_only(node: Tensor<'_>) -> bool {
    node.check(&Known { sources: vec![0, 1], parameters: Vec::new() }).is_ok()
}

/// The next node and where it writes, if it copies the only snapshot and nothing else reads that.
fn copy_back(site: &Site<'_, '_>, reading: &Reading<'_>) -> Option<(usize, Span)> {
    let (index, copy) =
        site.next().next().filter(|&(_, copy)| copy.operation() == "CPY" && has_two_operands_only(copy))?;
    let result = site.node().span();
    let state = result.part(reading.output.iter().product::<usize>() * FLOAT..result.addresses().len());
    let is_plain = |tensor: Tensor<'_>| tensor.is_packed() && Part::of(tensor).is_ok();
    let copies_state =
        copy.source(0).is_some_and(|source| is_plain(source) && source.span() == state) && is_plain(copy);
    (reading.state[0] == 1 && copies_state && site.is_dead(site.node(), &state, index)).then(|| (index, copy.span()))
}

struct Fetch<'g> {
    index: usize,
    cache: Tensor<'g>,
    ids: Tensor<'g>,
}

/// The earlier `GET_ROWS` that makes the state, if it can wait until now and nothing else reads its result.
fn fetch<'g>(site: &Site<'_, 'g>, reading: &Reading<'g>, last: usize) -> Option<Fetch<'g>> {
    let (node, graph) = (reading.states.owner(), site.graph);
    let index = (0..site.index).rev().take(REACH).find(|&index| graph.node(index) == node)?;
    let (cache, ids, fetched) = (node.source(0)?, node.source(1)?, node.span());
    let is_fetch = node.operation() == "GET_ROWS"
        && reading.ids.is_none()
        && !(node.is_idle() || site.taken[index])
        && has_two_operands_only(node)
        && fetched == reading.states.span()
        && lists(ids, reading.state[1])
        && cache.is_packed()
        && Part::of(cache).is_ok();
    let is_harmless = |passed: Tensor<'_>| {
        [cache.span(), ids.span(), fetched.clone()].iter().all(|span| !span.overlaps(&passed.span()))
            && passed.sources().all(|source| !source.span().overlaps(&fetched))
    };
    let mut passed = (index + 1..site.index).map(|index| graph.node(index)).filter(|passed| !passed.is_idle());
    let is_only_state = reading.operands.iter().all(|operand| !operand.span.overlaps(&fetched));
    (is_fetch && is_only_state && passed.all(is_harmless) && site.is_dead(node, &fetched, last)).then_some(Fetch {
        index,
        cache,
        ids,
    })
}

/// It reads its operands, any ids, and the old states unless it writes them. It writes its result, and then any cache.
struct Recur {
    operation: Operation,
    operands: [Operand; 5],
    /// They list each sequence's row among the old states.
    ids: Option<Operand>,
    /// The row that takes the first sequence's new state, if the new states go among the old ones.
    first_row: Option<usize>,
    output: [usize; 4],
    state: [usize; 5],
}

impl Work for Recur {
    fn summaries(&self) -> Vec<String> {
        let name = if self.operation == Operation::DeltaRule { "GATED_DELTA_NET" } else { "SSM_SCAN" };
        vec![format!("{name}{}", if self.first_row.is_some() { " with its state where it lies" } else { "" })]
    }

    fn run(&self, memory: Memory<'_>, dispatchers: &Dispatchers, scope: &mut Scope) -> Result<(), Error> {
        let (reads, mut writes) = (&memory.reads, memory.writes.into_iter());
        let [a, b, c, d, e] = std::array::from_fn(|place| part::view(&self.operands[place], reads[place]));
        let new =
            if self.operation == Operation::DeltaRule { Recurrence::delta_rule } else { Recurrence::selective_scan };
        let recurrence = new(a?, b?, c?, d?, e?)?;
        let (output, snapshots) = writes.next().expect("there is a result").split_at_mut(self.output.iter().product());
        let ids = || self.ids.iter().flat_map(|ids| ids.indices(reads[5], 0)).map(|id| id as usize);
        let (row, len) = (self.state[2..].iter().product::<usize>(), self.state[1..].iter().product::<usize>());
        let (before, after) = (
            |values| TensorView::from_slice::<f32>(values, &self.state[1..]),
            |values| TensorViewMut::from_slice::<f32>(values, &self.state),
        );
        let first = ids().next().unwrap_or(0);
        let are_neighbours = ids().zip(first..).all(|(id, expected)| id == expected);

        let state = match (self.first_row, writes.next()) {
            (Some(target), Some(cache)) if are_neighbours && first == target => {
                State::in_place(after(&mut cache[target * row..][..len])?)
            }
            (Some(target), Some(cache)) => {
                gather(cache, ids(), row, snapshots)?;
                State::apart(before(&*snapshots)?, after(&mut cache[target * row..][..len])?)
            }
            (_, elsewhere) => {
                let (states, place) =
                    (bytemuck::cast_slice::<u8, f32>(reads[reads.len() - 1]), elsewhere.unwrap_or(snapshots));
                match states.get(first * row..).and_then(|rest| rest.get(..len)).filter(|_| are_neighbours) {
                    Some(states) => State::apart(before(states)?, after(place)?),
                    None => {
                        gather(states, ids(), row, place)?;
                        State::in_place(after(place)?)
                    }
                }
            }
        };
        dispatchers.rounding.recur(&recurrence, state, TensorViewMut::from_slice(output, &self.output)?, scope)
    }
}

/// Copies the listed rows, of `len` values each, to the start of `out`.
fn gather(states: &[f32], ids: impl Iterator<Item = usize>, len: usize, out: &mut [f32]) -> Result<(), Error> {
    for (out, index) in out.chunks_exact_mut(len).zip(ids) {
        let row = states.chunks_exact(len).nth(index);
        out.copy_from_slice(row.ok_or(Error::OutOfRange { what: "state's row", index, len: states.len() / len })?);
    }
    Ok(())
}
