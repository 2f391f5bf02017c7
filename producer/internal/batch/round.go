package batch

import "github.com/unbottle/unbottle/internal/format/wire"

// Round is the parts that are written to Kafka together. The zero Round is empty.
type Round struct {
	Parts          []*Part
	Bytes, Records int
}

// Add takes the next part, or returns false if that must begin another round.
func (r *Round) Add(next *Part) bool {
	if len(r.Parts) > 0 && (r.Closed() || !mayFollow(r.Parts[0], next)) {
		return false
	}
	r.Parts = append(r.Parts, next)
	r.Bytes += len(next.Arena)
	r.Records += len(next.Records)
	return true
}

// Closed reports whether a round that has begun can take no more.
func (r *Round) Closed() bool {
	first := r.Parts[0]
	return first.Alone && !first.unfinished() || r.Bytes >= FullBytes || r.Records >= FullRecords
}

func mayFollow(first, next *Part) bool {
	switch {
	case first.unfinished():
		return next.unfinished()
	case next.Alone || next.End.Kind != first.End.Kind:
		return false
	}
	// Chunks go together, or each small table would cost a mark.
	return next.End.Kind != wire.KindChunk || next.End.To == first.End.To && !next.End.Chunks[0].Empties
}
