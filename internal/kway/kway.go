// Package kway orders a k-way merge: it says which of several sorted inputs
// comes next. It holds only their keys, so no input is read before its turn.
package kway

import "container/heap"

// Merge is a merge under way. Inputs are known by their numbers.
type Merge struct{ heads heads }

// New starts a merge of inputs whose first keys are given.
func New(keys []int64) *Merge {
	m := &Merge{heads: make(heads, len(keys))}
	for input, key := range keys {
		m.heads[input] = head{key, input}
	}
	heap.Init(&m.heads)
	return m
}

// Next returns the input with the lowest key, or false if all have ended. It
// returns the same one until Advance or End is called.
func (m *Merge) Next() (input int, ok bool) {
	if len(m.heads) == 0 {
		return 0, false
	}
	return m.heads[0].input, true
}

// Advance gives the next key of the input that Next returned.
func (m *Merge) Advance(key int64) {
	m.heads[0].key = key
	heap.Fix(&m.heads, 0)
}

// End drops the input that Next returned.
func (m *Merge) End() { heap.Pop(&m.heads) }

type head struct {
	key   int64
	input int
}

type heads []head

func (h heads) Len() int           { return len(h) }
func (h heads) Less(i, j int) bool { return h[i].key < h[j].key }
func (h heads) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *heads) Push(x any)        { *h = append(*h, x.(head)) }

func (h *heads) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
