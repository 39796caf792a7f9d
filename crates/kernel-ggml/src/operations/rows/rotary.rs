//! `ROPE`, of `[length, heads, tokens, streams]` by the tokens' positions and by optional frequency factors.

use std::sync::{Arc, Mutex, Weak};

use kernel_dispatch::{Pairs, RotaryAxes, RowStep, Yarn};

use super::kind::{Reading, learned, on_first};
use crate::ggml::{Sketch, Span, Tensor};
use crate::operations::angles::{Angles, Settings};
use crate::operations::link::Term;
use crate::operations::part::Part;
use crate::operations::step::{Learned, require};
use crate::sync::lock;

/// `GGML_ROPE_TYPE_*`.
const ADJACENT: i32 = 0;
const HALVES: i32 = 2;
const SECTIONS: i32 = 8;
const VISION: i32 = 24;
const INTERLEAVED: i32 = 40;

/// The trials' settings, which all differ, so that each is found among a node's parameters.
const VALUES: i32 = 36;
const ORIGINAL_CONTEXT: i32 = 50;
const TRIAL_SECTIONS: &[i32; 4] = &[3, 4, 5, 6];
const FLOATS: [f32; 6] = [7.0, 0.5, 0.75, 1.25, 3.0, 1.5];
const FIRST: i32 = 12;

/// The spans of a table's positions and factors.
type Inputs = (Span, Option<Span>);

struct Reader {
    /// The places of the number of values, the mode and the original context.
    integers: [usize; 3],
    sections: [usize; 4],
    /// Those of the base, the frequency scale, YaRN's strength, the magnitude, and YaRN's fast and slow turns.
    floats: [usize; 6],
    first: Option<usize>,
    keeps_fractions: Option<usize>,
    modes: Vec<i32>,
    /// The tables of the plans that are alive.
    tables: Mutex<Vec<(Inputs, Weak<Angles>)>>,
}

pub(crate) fn learn_rotary<'s>(sketch: &'s Sketch<'_>) -> Result<Learned<'s>, String> {
    let (rows, factors) = (sketch.floats("F32", &[2 * VALUES as i64, 2, 3])?, sketch.floats("F32", &[VALUES.into()])?);
    let trial = |mode| {
        let count = if mode & SECTIONS == 0 { 3 } else { 12 };
        let positions = sketch.indices(&[count], &[9, 2, 14, 5, 11, 3, 7, 13, 1, 4, 8, 12])?;
        let [base, scale, strength, magnitude, fast, slow] = FLOATS;
        sketch.rope_multi(
            rows,
            positions,
            factors,
            VALUES,
            TRIAL_SECTIONS,
            mode,
            ORIGINAL_CONTEXT,
            base,
            scale,
            strength,
            magnitude,
            fast,
            slow,
        )
    };
    // A ggml aborts on a mode that it lacks. Each one that has softplus has the interleaved mode.
    let modes: Vec<_> = [SECTIONS, ADJACENT, HALVES, VISION]
        .into_iter()
        .chain(sketch.exports("softplus").then_some(INTERLEAVED))
        .collect();
    let trials = modes.iter().map(|&mode| trial(mode)).collect::<Result<Vec<_>, _>>()?;
    let node = trials[0];
    let optional =
        |set: Result<(), String>, value: i32| set.ok().map(|()| node.parameter_with(value.cast_unsigned())).transpose();
    let (mut integers, mut sections, mut floats) = ([0; 3], [0; 4], [0; 6]);
    let values = [VALUES, SECTIONS, ORIGINAL_CONTEXT].into_iter().chain(*TRIAL_SECTIONS).map(i32::cast_unsigned);
    for (place, bits) in
        integers.iter_mut().chain(&mut sections).chain(&mut floats).zip(values.chain(FLOATS.map(f32::to_bits)))
    {
        *place = node.parameter_with(bits)?;
    }
    let first = optional(sketch.rope_set_offset(node, FIRST), FIRST)?;
    let keeps_fractions = optional(sketch.rope_set_truncate(node, false), 1)?;
    let places = integers.into_iter().chain(sections).chain(floats).chain(first).chain(keeps_fractions);
    let reader = Reader { integers, sections, floats, first, keeps_fractions, modes, tables: Mutex::default() };
    Ok(learned(3, places, trials, move |node| reader.read(node)))
}

impl Reader {
    fn read(&self, node: Tensor<'_>) -> Reading {
        let ([len, _, tokens, _], settings) = (node.lengths(), self.settings(node)?);
        let first = self.first.map_or(Ok(0), |place| count(node, place))?;
        require(settings.values > 0 && first + settings.values <= len, "it turns no values, or more than a head has")?;
        let positions = node.source(1).filter(|positions| {
            let is_aligned = positions.span().addresses().start.is_multiple_of(align_of::<i32>());
            let lengths = [tokens * settings.positions_of_a_token(), 1, 1, 1];
            positions.holds_indices() && positions.is_packed() && positions.lengths() == lengths && is_aligned
        });
        let positions = positions.ok_or("it has no positions for each token")?.span();
        let factors = node.source(2).map(Part::of).transpose()?;
        require(
            factors.iter().all(|factors| factors.lengths()[0] >= settings.values / 2),
            "it has too few frequency factors",
        )?;
        let factors = factors.map(|factors| factors.span.part(0..settings.values / 2 * size_of::<f32>()));
        let turns = Term::Turns(self.shared(settings, (positions.clone(), factors.clone())), positions, factors);
        on_first(node, [RowStep::Rotate { turns, pairs: settings.pairs, first }])
    }

    fn settings(&self, node: Tensor<'_>) -> Result<Settings, &'static str> {
        let ([values, mode, context], [a, b, c, d]) = (self.integers, self.sections.map(|place| count(node, place)));
        let (mode, sections) = (node.parameter(mode), [a?, b?, c?, d?]);
        require(self.modes.contains(&mode), "it has a mode that the plug-in does not know")?;
        let [base, frequency_scale, strength, magnitude, fast_turns, slow_turns] =
            self.floats.map(|place| node.float_parameter(place));
        let truncate = self.keeps_fractions.is_none_or(|place| node.parameter(place) == 0);
        let yarn = Yarn { original_context: count(node, context)?, fast_turns, slow_turns, truncate, strength };
        let settings = Settings {
            values: count(node, values)? * if mode == VISION { 2 } else { 1 },
            base,
            pairs: if mode == ADJACENT { Pairs::Adjacent } else { Pairs::Halves },
            frequency_scale,
            magnitude,
            yarn: (strength != 0.0).then_some(yarn),
            axes: match mode {
                SECTIONS => Some(RotaryAxes::Sections(sections)),
                INTERLEAVED => Some(RotaryAxes::Interleaved(sections)),
                VISION => Some(RotaryAxes::Restarting(sections)),
                _ => None,
            },
        };
        settings.rotary().turns(&[], &mut []).map(|()| settings).map_err(|_| "a setting is out of range")
    }

    fn shared(&self, settings: Settings, inputs: Inputs) -> Arc<Angles> {
        let mut tables = lock(&self.tables);
        tables.retain(|(_, angles)| angles.strong_count() > 0);
        let alike = tables.iter().filter(|(theirs, _)| *theirs == inputs).filter_map(|(_, angles)| angles.upgrade());
        let found = alike.into_iter().find(|angles| angles.settings == settings);
        found.unwrap_or_else(|| {
            let angles = Arc::new(Angles::new(settings));
            tables.push((inputs, Arc::downgrade(&angles)));
            angles
        })
    }
}

fn count(node: Tensor<'_>, place: usize) -> Result<usize, &'static str> {
    usize::try_from(node.parameter(place)).map_err(|_| "a setting is out of range")
}
