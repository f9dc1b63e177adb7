//! Ordering the nodes and finding a cycle, without recursion, since a chain may be long.

use super::Node;

/// The nodes, each after its parents. Those in or after a cycle are left out.
pub fn parents_first(nodes: &[Node]) -> Vec<usize> {
    let mut order = Vec::new();
    let mut blockers: Vec<usize> = nodes.iter().map(|node| node.parents.len()).collect();
    let mut free: Vec<usize> = (0..nodes.len())
        .filter(|index| blockers[*index] == 0)
        .collect();
    while let Some(index) = free.pop() {
        order.push(index);
        for child in &nodes[index].children {
            blockers[*child] -= 1;
            if blockers[*child] == 0 {
                free.push(*child);
            }
        }
    }
    order
}

/// The names along one cycle, from parent to child, with the first once more at the end.
pub fn find(nodes: &[Node]) -> Option<Vec<&str>> {
    let mut is_left = vec![true; nodes.len()];
    for index in parents_first(nodes) {
        is_left[index] = false;
    }
    // Each node that is left has a parent that is left, so the way up comes round.
    let mut at = is_left.iter().position(|is_left| *is_left)?;
    let mut path = Vec::new();
    let mut seen = vec![false; nodes.len()];
    while !std::mem::replace(&mut seen[at], true) {
        path.push(at);
        at = *nodes[at].parents.iter().find(|parent| is_left[**parent])?;
    }
    let cycle = path.split_off(path.iter().position(|index| *index == at)?);
    Some(
        [at].into_iter()
            .chain(cycle.into_iter().rev())
            .map(|index| nodes[index].name.as_str())
            .collect(),
    )
}
