//! One figure beside its peer's.

use std::io::{self, Write};

/// One figure, and what it is compared with.
#[derive(Clone, Debug)]
pub struct Row {
    name: String,
    unit: &'static str,
    ours: f64,
    peer: Option<f64>,
    /// Above 1, we lead.
    ratio: Option<f64>,
    target: Option<f64>,
}

impl Row {
    /// A figure with nothing to compare it with.
    pub fn alone(name: impl Into<String>, unit: &'static str, ours: f64) -> Self {
        Self {
            name: name.into(),
            unit,
            ours,
            peer: None,
            ratio: None,
            target: None,
        }
    }

    /// Figures of which less is better.
    pub fn cost(name: impl Into<String>, unit: &'static str, [ours, peer]: [f64; 2]) -> Self {
        Self {
            peer: Some(peer),
            ratio: Some(peer / ours),
            ..Self::alone(name, unit, ours)
        }
    }

    /// Figures of which more is better.
    pub fn rate(name: impl Into<String>, unit: &'static str, [ours, peer]: [f64; 2]) -> Self {
        Self {
            ratio: Some(ours / peer),
            ..Self::cost(name, unit, [ours, peer])
        }
    }

    /// The geometric means of `rows`, which are costs in one unit.
    pub fn mean(rows: &[Self]) -> Self {
        let mean = |figure: fn(&Self) -> f64| {
            let logarithms = rows.iter().map(|row| figure(row).ln());
            (logarithms.sum::<f64>() / rows.len() as f64).exp()
        };
        let means = [mean(|row| row.ours), mean(|row| row.peer.unwrap_or(1.0))];
        Self::cost("geometric mean", rows[0].unit, means)
    }

    /// Sets the ratio that the project aims for.
    pub fn target(self, ratio: f64) -> Self {
        let target = Some(ratio);
        Self { target, ..self }
    }

    fn json(&self, group: &str) -> serde_json::Value {
        serde_json::json!({
            "group": group,
            "name": self.name,
            "unit": self.unit,
            "ours": self.ours,
            "peer": self.peer,
            "ratio": self.ratio,
            "target": self.target,
        })
    }

    fn cells(&self) -> [String; 6] {
        let [ours, peer, ratio] = [Some(self.ours), self.peer, self.ratio]
            .map(|figure| figure.map(three_digits).unwrap_or_default());
        let verdict = match self.target {
            Some(target) if self.ratio >= self.target => format!("{target}"),
            Some(target) => format!("{target}, short"),
            None => String::new(),
        };
        let (name, unit) = (self.name.clone(), self.unit.into());
        [name, unit, ours, peer, ratio, verdict]
    }
}

fn three_digits(figure: f64) -> String {
    let decimals = (2.0 - figure.log10().floor()).clamp(0.0, 6.0) as usize;
    format!("{figure:.decimals$}")
}

pub(crate) fn print(group: &str, rows: &[Row], json: bool) -> io::Result<()> {
    let mut out = io::stdout().lock();
    if json {
        return (rows.iter()).try_for_each(|row| writeln!(out, "{}", row.json(group)));
    }
    let heading = [group, "unit", "ours", "peer", "ratio", "target"].map(String::from);
    for cells in [heading].into_iter().chain(rows.iter().map(Row::cells)) {
        let [name, unit, ours, peer, ratio, target] = cells;
        let line = format!("{name:<48}{unit:<13}{ours:>8}{peer:>8}{ratio:>8}  {target}");
        writeln!(out, "{}", line.trim_end())?;
    }
    writeln!(out)
}
