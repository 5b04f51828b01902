//! Where the contract, or a limit that it states, promises a call less than usual.

use std::ops::Range;

use super::fault::Harm;
use super::journal::Call;
use super::plan::Style;

/// What `job.sh` exits with when `unlock`, `renew` or a nested `run` fails.
const INNER_FAILURE: i32 = 3;

fn overlap(one: &Range<usize>, other: &Range<usize>) -> bool {
    one.start < other.end && other.start < one.end
}

/// The events that reach beyond their own call.
pub struct Excuses<'a> {
    /// Calls that end the holds of others.
    intruders: Vec<&'a Call>,
    damage: Vec<Range<usize>>,
    /// From each damage until the calls that were under way have returned.
    healing: Vec<Range<usize>>,
}

impl<'a> Excuses<'a> {
    pub fn new(calls: &'a [Call]) -> Self {
        let intrudes = |call: &&Call| matches!(call.plan.style, Style::Force | Style::Withdraw);
        let damagers = calls.iter().filter(|call| call.harm() == Some(Harm::Damage));
        let damage: Vec<_> = damagers.map(|call| call.lines.fault.clone()).collect();
        let healing = |damage: &Range<usize>| {
            let spans = calls.iter().map(|call| &call.lines.call);
            let ends = spans.filter(|span| overlap(span, damage)).map(|span| span.end);
            damage.start..ends.max().unwrap()
        };
        Self {
            intruders: calls.iter().filter(intrudes).collect(),
            healing: damage.iter().map(healing).collect(),
            damage,
        }
    }

    fn met(&self, call: &Call, style: Style) -> bool {
        self.intruders.iter().any(|intruder| {
            overlap(&intruder.lines.call, &call.lines.call)
                && intruder.plan.style == style
                && intruder.plan.shares_a_name_with(&call.plan)
        })
    }

    fn saw_damage(&self, call: &Call) -> bool {
        self.damage.iter().any(|damage| overlap(damage, &call.lines.call))
    }

    fn may_have_expired(call: &Call) -> bool {
        call.plan.ttl.is_some_and(|ttl| call.elapsed >= ttl)
    }

    /// Whether the job may have worked on after its hold. `run` stops its job first, but
    /// nothing stops the caller of `lock`.
    pub fn may_overrun(&self, call: &Call) -> bool {
        let style = call.plan.style;
        self.met(call, Style::Withdraw)
            || style.uses_lock() && (Self::may_have_expired(call) || self.met(call, Style::Force))
            || style == Style::Detached && self.saw_damage(call)
    }

    /// Whether the waiter's entry may have been lost, so that it had to queue again.
    pub fn may_lose_its_place(&self, call: &Call) -> bool {
        call.harm() == Some(Harm::Freeze) || self.saw_damage(call)
    }

    /// The exit statuses, other than 0, that the call has a reason for.
    pub fn failures(&self, call: &Call) -> Vec<i32> {
        let plan = &call.plan;
        let intruded = self.met(call, Style::Force) || self.met(call, Style::Withdraw);
        let unhealed = self.healing.iter().any(|span| overlap(span, &call.lines.call));
        let reasons: [(bool, &[i32]); 7] = [
            (plan.impatience.is_some(), &[75]),
            (plan.optimistic, &[65]),
            (Self::may_have_expired(call), &[124, INNER_FAILURE]),
            (intruded, &[75, 76, INNER_FAILURE]),
            (plan.style == Style::Withdraw, &[77]),
            (unhealed, &[69, 75, 76, INNER_FAILURE]),
            (call.harm() == Some(Harm::Freeze), &[69, 75, 76, INNER_FAILURE]),
        ];
        let given = reasons.into_iter().filter(|(applies, _)| *applies);
        given.flat_map(|(_, codes)| codes).copied().collect()
    }
}
