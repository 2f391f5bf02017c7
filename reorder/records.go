package reorder

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/unbottle/unbottle"
)

// What a record and a transaction cost in memory beside the records' bytes.
const (
	recordOverhead      = 80
	transactionOverhead = 320
)

type stage uint8

const (
	held stage = iota
	released
	closed
)

// records is a transaction's records, in memory and on disk.
type records struct {
	lsn    unbottle.LSN
	budget *budget
	count  int64
	stage  stage

	firstOrigin int32 // of the first to arrive, for errors
	firstOffset int64

	inMemory []Record
	room     [4]Record // for inMemory, which spares most transactions an allocation
	memory   int64
	onDisk   *spillFile // nil until some have been spilled
}

func (r *records) add(record Record, size int) error {
	if r.stage != held {
		return fmt.Errorf("%w: the transaction at %s has been released or closed", ErrLate, r.lsn)
	}
	if record.Seq < 0 {
		return fmt.Errorf("the transaction at %s has a change numbered %d: number them from zero", r.lsn, record.Seq)
	}
	if r.count == 0 {
		r.firstOrigin, r.firstOffset = record.Origin, record.Offset
		r.inMemory = r.room[:0]
	}
	r.count++
	r.inMemory = append(r.inMemory, record)
	if len(r.inMemory) == len(r.room)+1 { // so that bodies can be freed once they are spilled
		clear(r.room[:])
	}
	r.charge(int64(size) + recordOverhead)
	if limit := r.budget.config.MemoryBytes; r.budget.memory > limit && r.memory >= limit/4 {
		return r.spill()
	}
	return nil
}

func (r *records) charge(bytes int64) {
	r.memory += bytes
	r.budget.memory += bytes
}

// seal checks the records and makes them ready to be read.
func (r *records) seal(total int64) (err error) {
	switch {
	case r.stage == closed:
		return fmt.Errorf("the transaction at %s was closed before its release: close only what Release returns", r.lsn)
	case total != 0 && r.count != total:
		return &CountError{r.lsn, r.firstOrigin, r.firstOffset, fmt.Sprintf("has %d of %d changes", r.count, total)}
	case r.onDisk != nil:
		err = r.spill()
	default:
		err = r.sort()
	}
	if err == nil {
		r.stage = released
	}
	return err
}

func (r *records) sort() error {
	slices.SortFunc(r.inMemory, func(a, b Record) int { return cmp.Compare(a.Seq, b.Seq) })
	for i := 1; i < len(r.inMemory); i++ {
		if r.inMemory[i].Seq == r.inMemory[i-1].Seq {
			return repeated(r.lsn, r.inMemory[i])
		}
	}
	return nil
}

func repeated(lsn unbottle.LSN, record Record) error {
	return &CountError{lsn, record.Origin, record.Offset, fmt.Sprintf("has change %d twice", record.Seq)}
}

// spill moves the records that are in memory to disk.
func (r *records) spill() (err error) {
	if err := r.sort(); err != nil || len(r.inMemory) == 0 {
		return err
	}
	if r.onDisk == nil {
		r.onDisk, err = createSpillFile(r.budget.config.SpillDir)
		if err != nil {
			return err
		}
	}
	before := r.onDisk.size()
	err = r.onDisk.appendSegment(r.inMemory)
	r.budget.spilled += r.onDisk.size() - before
	if err != nil {
		return err
	}
	clear(r.inMemory)
	r.inMemory = r.inMemory[:0]
	r.charge(-r.memory)
	return nil
}

func (r *records) each(yield func(Record, error) bool) {
	if r.stage == released && r.onDisk != nil {
		r.onDisk.merge(r.lsn, yield)
		return
	}
	for i := 0; r.stage == released; i++ { // the loop's body may close it
		if i == len(r.inMemory) || !yield(r.inMemory[i], nil) {
			return
		}
	}
	yield(Record{}, fmt.Errorf("the transaction at %s can be read only between Release and Close", r.lsn))
}

func (r *records) close() {
	r.stage = closed
	r.charge(-r.memory)
	r.inMemory = nil
	clear(r.room[:])
	if r.onDisk != nil {
		r.budget.spilled -= r.onDisk.size()
		r.onDisk.close()
		r.onDisk = nil
	}
}
