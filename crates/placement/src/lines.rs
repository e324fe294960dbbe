//! One line for each team, and the order in which their heads are served.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    cluster::shares::{rights::Standing, team::TeamId},
    precedence::Ticket,
};

/// A place within one team's line.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Turn {
    pub round: u64,
    pub ticket: Ticket,
    /// It tells apart two turns of one pod.
    pub serial: u64,
}

/// A place among all lines. The fields are compared in their order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Head {
    round: u64,
    standing: Standing,
    pub turn: Turn,
    pub team: TeamId,
}

struct Line<V> {
    standing: Standing,
    entries: BTreeMap<Turn, V>,
}

impl<V> Line<V> {
    fn head(&self, team: TeamId) -> Option<Head> {
        let (turn, _) = self.entries.first_key_value()?;
        Some(Head {
            round: turn.round,
            standing: self.standing,
            turn: *turn,
            team,
        })
    }
}

pub(crate) struct Lines<V> {
    lines: Vec<Line<V>>,
    heads: BTreeSet<Head>,
    len: usize,
}

impl<V> Default for Lines<V> {
    fn default() -> Self {
        Self {
            lines: Vec::new(),
            heads: BTreeSet::new(),
            len: 0,
        }
    }
}

impl<V> Lines<V> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn first(&self) -> Option<(Head, &V)> {
        let head = self.heads.first()?;
        Some((*head, self.lines[head.team].entries.get(&head.turn)?))
    }

    pub fn insert(&mut self, team: TeamId, turn: Turn, value: V) {
        self.change(team, |line| line.entries.insert(turn, value));
    }

    pub fn remove(&mut self, team: TeamId, turn: Turn) -> Option<V> {
        self.change(team, |line| line.entries.remove(&turn))
    }

    pub fn set_standing(&mut self, team: TeamId, standing: Standing) {
        self.change(team, |line| line.standing = standing);
    }

    fn change<T>(&mut self, team: TeamId, change: impl FnOnce(&mut Line<V>) -> T) -> T {
        while self.lines.len() <= team {
            self.lines.push(Line {
                standing: Standing::default(),
                entries: BTreeMap::new(),
            });
        }

        let line = &mut self.lines[team];
        let before = line.head(team);
        self.len -= line.entries.len();
        let result = change(line);
        self.len += line.entries.len();

        let after = line.head(team);
        if before != after {
            if let Some(head) = before {
                self.heads.remove(&head);
            }
            self.heads.extend(after);
        }
        result
    }
}
