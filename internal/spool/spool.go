// Package spool holds what does not fit in memory, in a file that only this
// process can read and that disappears with it.
package spool

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
)

const (
	writeBufferBytes = 128 << 10
	readBufferBytes  = 32 << 10 // small, because a merge has many readers open
)

// File is a sequence of entries on disk. It is not safe for concurrent use.
// All its errors are permanent, and after one it takes no more entries.
type File struct {
	dir    string
	file   *os.File
	writer *bufio.Writer
	size   int64
	length [binary.MaxVarintLen64]byte
}

// Create makes an empty File in dir, or in the temporary directory if dir is "".
func Create(dir string) (*File, error) {
	f := &File{dir: cmp.Or(dir, os.TempDir())}
	var err error
	if f.file, err = os.CreateTemp(f.dir, "unbottle-spill-"); err != nil {
		return nil, f.failure("create", err)
	}
	if err := os.Remove(f.file.Name()); err != nil {
		return nil, f.failure("unlink", errors.Join(err, f.file.Close()))
	}
	f.writer = bufio.NewWriterSize(f.file, writeBufferBytes)
	return f, nil
}

// Append adds one entry. Writes are buffered, so a full disk may be reported
// only by a later call, or by a read.
func (f *File) Append(p []byte) error {
	length := binary.AppendUvarint(f.length[:0], uint64(len(p)))
	_, _ = f.writer.Write(length) // a bufio.Writer repeats its error
	if _, err := f.writer.Write(p); err != nil {
		return f.failure("write", err)
	}
	f.size += int64(len(length) + len(p))
	return nil
}

// Size returns the bytes appended so far, which is where the next entry starts.
func (f *File) Size() int64 { return f.size }

// Read yields the entries between two earlier values of Size. Each is valid
// until the next. An error ends the sequence.
func (f *File) Read(from, to int64) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		for r := f.Reader(from, to); ; {
			entry, err := r.Next()
			if errors.Is(err, io.EOF) || !yield(entry, err) || err != nil {
				return
			}
		}
	}
}

// Close gives the disk space back.
func (f *File) Close() { _ = f.file.Close() } // nothing in it is wanted any more

func (f *File) failure(verb string, err error) error {
	return diskError{fmt.Errorf("%s a spill file in %s: %w; it needs a writable directory with room for "+
		"the largest transaction: free some space, or choose another spill directory", verb, f.dir, err)}
}

// diskError is one that package retry does not try again.
type diskError struct{ error }

func (diskError) Permanent()      {}
func (e diskError) Unwrap() error { return e.error }

// Reader is the pull form of [File.Read]. Several may be open on one File.
type Reader struct {
	file   *File
	reader *bufio.Reader
	size   int64
	left   int64
}

// Reader reads the entries between two earlier values of Size.
func (f *File) Reader(from, to int64) *Reader {
	size := to - from
	reader := bufio.NewReaderSize(io.NewSectionReader(f.file, from, size), int(min(size, readBufferBytes)))
	return &Reader{file: f, reader: reader, size: size, left: size}
}

// Next returns an entry that is valid until the next call, or io.EOF at the end.
func (r *Reader) Next() ([]byte, error) {
	if r.left <= 0 {
		return nil, io.EOF
	}
	if r.left == r.size {
		if err := r.file.writer.Flush(); err != nil {
			return nil, r.file.failure("write", err)
		}
	}
	entry, err := r.next()
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		return nil, r.file.failure("read", err)
	}
	return entry, nil
}

func (r *Reader) next() ([]byte, error) {
	head, err := r.reader.Peek(int(min(r.left, binary.MaxVarintLen64)))
	if err != nil {
		return nil, err
	}
	length, n := binary.Uvarint(head)
	if n <= 0 || length > uint64(r.left-int64(n)) {
		return nil, errors.New("an entry's length is damaged")
	}
	_, _ = r.reader.Discard(n) // what was peeked can be discarded
	r.left -= int64(n) + int64(length)
	if length > uint64(r.reader.Size()) {
		// Not kept for reuse, or every open reader could end up holding a large one.
		entry := make([]byte, length)
		_, err := io.ReadFull(r.reader, entry)
		return entry, err
	}
	entry, err := r.reader.Peek(int(length))
	_, _ = r.reader.Discard(len(entry))
	return entry, err
}
