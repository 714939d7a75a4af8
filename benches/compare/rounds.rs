//! Takes turns between contestants, so that a machine that drifts treats them alike.

use std::array::from_fn;

use anyhow::{Context, Result};

use crate::contestant::Contestant;

/// A contestant's name and its figure.
pub type Figure = (&'static str, f64);

/// The median of `measure` for each contestant, in their order. A different one goes first in each round.
pub async fn medians<const N: usize>(
    rounds: usize,
    contestants: [Contestant; N],
    mut measure: impl AsyncFnMut(&Contestant) -> Result<f64>,
) -> Result<[Figure; N]> {
    let cases = contestants.map(|each| (each.name, each));
    let [figures] = medians_of(rounds, &cases, async |each| Ok([measure(each).await?])).await?;
    Ok(figures)
}

/// Like [`medians`], for named cases of any kind, and for each of the `M` figures that one run gives.
pub async fn medians_of<Case, const N: usize, const M: usize>(
    rounds: usize,
    cases: &[(&'static str, Case); N],
    mut measure: impl AsyncFnMut(&Case) -> Result<[f64; M]>,
) -> Result<[[Figure; N]; M]> {
    let mut runs = [const { Vec::new() }; N];
    for round in 0..rounds {
        for turn in (round..round + N).map(|turn| turn % N) {
            let (name, case) = &cases[turn];
            let run = measure(case).await.context(*name)?;
            let figures = run.map(|figure| format!("{figure:.2}")).join(", ");
            eprintln!("  {}/{rounds} {name}: {figures}", round + 1);
            runs[turn].push(run);
        }
    }
    Ok(from_fn(|figure| {
        from_fn(|case| {
            let samples = runs[case].iter().map(|run| run[figure]);
            (cases[case].0, median(samples.collect()))
        })
    }))
}

pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[(samples.len() - 1) / 2].midpoint(samples[samples.len() / 2])
}
