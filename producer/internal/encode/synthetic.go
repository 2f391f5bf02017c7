package encode

// seqRange is the records from first on, and before end.
type seqRange struct{ first, end int64 }

// Synthesized says that the records from a Seq on restate a table, and are no changes that
// the source logged.
func (t *Transaction) Synthesized(from int64) {
	if n := len(t.synthetic); n > 0 && t.synthetic[n-1].end == from {
		t.synthetic[n-1].end = t.total
	} else if from < t.total {
		t.synthetic = append(t.synthetic, seqRange{from, t.total})
	}
}

// takeSynthetic reports whether a record is such a one. It must be asked of each in turn.
func (t *Transaction) takeSynthetic(seq int64) bool {
	if len(t.synthetic) > 0 && seq >= t.synthetic[0].end {
		t.synthetic = t.synthetic[1:]
	}
	return len(t.synthetic) > 0 && seq >= t.synthetic[0].first
}
