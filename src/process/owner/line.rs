//! Just enough shell grammar to tell whether a line is one simple command.

use std::iter::Peekable;
use std::str::Chars;

/// `A` for `A || B`, where nothing runs after `A` has succeeded: `B` is one command, or one group in braces.
pub fn without_failure_branch(line: &str) -> &str {
    let is_last = |branch: &str| {
        let branch = branch.trim().trim_end_matches(';').trim_end();
        let group = branch.strip_prefix('{').and_then(|it| it.strip_suffix('}'));
        let group = group.or_else(|| branch.strip_prefix('(').and_then(|it| it.strip_suffix(')')));
        group.is_some_and(|inside| !inside.contains(['{', '}', '(', ')'])) || only_command(branch).is_some()
    };
    let mut splits = line.match_indices("||").map(|(at, _)| (&line[..at], &line[at + 2..]));
    splits.find(|(call, branch)| only_command(call).is_some() && is_last(branch)).map_or(line, |(call, _)| call)
}

/// The command word, if the line runs that one command and nothing else.
pub fn only_command(line: &str) -> Option<String> {
    let mut rest = line.chars().peekable();
    let (mut command, mut ended, mut redirecting) = (None, false, false);
    while let Some(&next) = rest.peek() {
        match next {
            ' ' | '\t' => _ = rest.next(),
            '#' => _ = rest.find(|&c| c == '\n'),
            ';' | '\n' => {
                rest.next();
                ended = command.is_some();
            }
            _ if ended => return None,
            '<' | '>' | '&' => {
                let operator: String = std::iter::from_fn(|| rest.next_if(|c| "<>&|".contains(*c))).collect();
                redirecting = operator.contains(['<', '>']).then_some(true)?;
            }
            '|' | '(' | ')' => return None,
            _ => {
                let word = word(&mut rest)?;
                let is_descriptor = matches!(rest.peek(), Some('<' | '>')) && word.chars().all(|c| c.is_ascii_digit());
                let is_assignment = word.split_once('=').is_some_and(|(name, _)| !name.contains('/'));
                let is_prefix = ["", "!", "command", "exec"].contains(&word.as_str());
                if !(std::mem::take(&mut redirecting) || is_descriptor || is_assignment || is_prefix) {
                    command.get_or_insert(word);
                }
            }
        }
    }
    command
}

/// One word without its quotes. `None` if it is unfinished, or takes a lock in a substitution.
fn word(rest: &mut Peekable<Chars>) -> Option<String> {
    let (mut word, mut quote) = (String::new(), None);
    while let Some(next) = rest.next_if(|&c| quote.is_some() || !" \t\n;<>&|()".contains(c)) {
        match (next, quote) {
            (_, Some(open)) if next == open => quote = None,
            (_, Some('\'')) => word.push(next),
            ('\'' | '"', None) => quote = Some(next),
            ('\\', _) => word.extend(rest.next().filter(|&c| c != '\n')),
            ('`', _) => substitute(rest, &mut word, '`')?,
            ('$', _) if rest.next_if_eq(&'(').is_some() => substitute(rest, &mut word, ')')?,
            ('$', _) if rest.next_if_eq(&'{').is_some() => substitute(rest, &mut word, '}')?,
            _ => word.push(next),
        }
    }
    quote.is_none().then_some(word)
}

fn substitute(rest: &mut Peekable<Chars>, word: &mut String, close: char) -> Option<()> {
    let mut depth = 1;
    let inner: String = rest
        .take_while(|&c| {
            depth += i32::from(matches!((c, close), ('(', ')') | ('{', '}'))) - i32::from(c == close);
            depth > 0
        })
        .collect();
    word.push('$');
    let words: Vec<_> = inner.split_whitespace().collect();
    let takes_lock = words.contains(&"lock") && words.iter().any(|word| word.ends_with("mutex") || word.contains('$'));
    (depth == 0 && !takes_lock).then_some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_branch_that_runs_only_on_failure_is_left_out() {
        for line in ["mutex lock a || exit", "mutex lock a || exit 1;", "mutex lock a || { echo busy; exit 1; }"] {
            assert_eq!(without_failure_branch(line), "mutex lock a ", "{line}");
        }
        for line in
            ["mutex lock a || exit; job", "mutex lock a || exit && job", "mutex lock 'a || b'", "a || { b; }; { c; }"]
        {
            assert_eq!(without_failure_branch(line), line);
        }
    }

    #[test]
    fn one_simple_command_is_told_from_a_script() {
        let single = [
            "mutex lock a",
            "A=${B:-x y} mutex lock $(echo lock) --note ${N:-(none)}",
            "\n mutex lock 'a;b' --note \"x | y\" >/dev/null 2>&1 ;\n",
            "2>err A=1 B='x y' exec mutex lock a\\;b # then; more",
            "\"mutex\" lock \\\n \"$(basename $(pwd))\" `date` &>log",
        ];
        for line in single {
            assert_eq!(only_command(line).as_deref(), Some("mutex"), "{line}");
        }
        let scripts = [
            "",
            "a; b",
            "a\nb",
            "a && b",
            "a | b",
            "a &",
            "(a)",
            "t=$(mutex lock a)",
            "use \"$(mutex lock a)\"",
            "a 'b",
        ];
        for line in scripts {
            assert_eq!(only_command(line), None, "{line}");
        }
    }
}
