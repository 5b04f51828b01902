use super::for_seeds;
use super::promises::may_go;
use super::world::any_mode;
use crate::model::queue::{Limit, MAX_SLOTS, Place, blockers};
use crate::model::token::Token;

#[test]
fn blockers_are_enough_and_no_more() {
    for_seeds(2000, |rng| {
        let rare = rng.usize(1..400);
        let limit = |_| match rng.usize(..rare) {
            0 if rng.bool() => rng.usize(..=usize::from(MAX_SLOTS)),
            0 => any_mode(rng).limit(),
            _ => Limit::MAX,
        };
        let ahead: Vec<_> = (0..rare * 3 / 2).map(limit).collect();
        let own = any_mode(rng).limit();
        match blockers(own, ahead.iter().copied(), |&limit| limit) {
            None => assert!(may_go(own, &ahead)),
            Some(found) => assert!(!may_go(own, &ahead) && !may_go(own, &found) && may_go(own, &found[1..])),
        }
    });
}

#[test]
fn places_sort_as_their_bytes_do() {
    for_seeds(2000, |rng| {
        let mut place = || {
            let priority = [i32::MIN, -1, 0, 1, i32::MAX][rng.usize(..5)];
            Place::new(priority, 1 << (rng.u32(..4) * 8), Token(rng.u128(..).to_be_bytes()))
        };
        let (one, other) = (place(), place());
        assert_eq!(one.cmp(&other), one.to_bytes().cmp(&other.to_bytes()));
        assert!(one < Place::LAST);
    });
}
