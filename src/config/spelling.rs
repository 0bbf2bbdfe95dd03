//! "Did you mean".

/// The known word that `word` was most likely meant to be, if any is close.
pub fn suggest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = fold(word);
    let length = word.chars().count();
    // Comparing is quadratic, and nothing this long is a slip of the finger.
    if length == 0 || length > 256 {
        return None;
    }
    let allowed = (length / 3).max(1);
    let distance = |candidate: &str| {
        let candidate = fold(candidate);
        let edits = strsim::damerau_levenshtein(&word, &candidate);
        let (short, long) = match word.len() < candidate.len() {
            true => (&word, &candidate),
            false => (&candidate, &word),
        };
        let part = short.len() >= 3 && (long.starts_with(short) || long.ends_with(short));
        (edits <= allowed || part).then_some(edits)
    };
    let close = known.into_iter().filter_map(|k| Some((distance(k)?, k)));
    close.min_by_key(|(edits, _)| *edits).map(|(_, k)| k)
}

/// Drops what people vary without meaning anything by it: letter case and word separators.
pub(super) fn fold(word: &str) -> String {
    word.trim().replace(['-', '_', ' '], "").to_lowercase()
}

#[cfg(test)]
mod tests {
    use super::suggest;

    #[test]
    fn only_close_words_are_suggested() {
        let known = ["kubernetes", "kube_proxy", "kubelet", "pods", "vip"];
        for (word, meant) in [
            ("kuberentes", Some("kubernetes")),
            ("kubeProxy", Some("kube_proxy")),
            ("kubernetes_version", Some("kubernetes")),
            ("pod", Some("pods")),
            ("VIP", Some("vip")),
            ("banana", None),
            ("", None),
        ] {
            assert_eq!(suggest(word, known), meant, "{word}");
        }
    }
}
