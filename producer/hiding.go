package producer

// Hidden columns: what an epoch starts with, and the keys that wait on disk. It reads
// the source's catalog.

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"errors"

	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/hidden"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/producer/internal/startup"
)

func (c Config) hiding() (hidden.Rules, error) {
	rules, err := hidden.Parse(hidden.Options{Exclude: c.ExcludeColumns, Hash: c.HashColumns, Reveal: c.RevealColumns, Key: c.HashKey})
	if rules.Any() && c.DDL {
		err = errors.Join(err, hidden.ErrWithDDL)
	}
	return rules, err
}

// recallHidden returns what is hidden, or nil if nothing is.
func (s *session) recallHidden(ctx context.Context) (*hidden.Memory, error) {
	state := s.plan.State
	if !s.hiding.Any() && state.Hidden == nil {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, pgsource.QueryTimeout)
	defer cancel()
	catalog, err := pgcatalog.Read(ctx, s.source.Conn, s.policy.Publication)
	if err != nil {
		return nil, err
	}
	past := hidden.Past{Hidden: state.Hidden, Reseeding: s.plan.Action != startup.Resume, OtherSource: state.Source != wire.Source(s.server.Source)}
	memory, err := s.hiding.Start(past, catalog, s.policy.Candidates)
	return memory, retry.Permanent(err)
}

// newSeal returns a cipher whose key never leaves memory. A row is read again by its
// real key, so a queued one cannot be hashed.
func newSeal() (cipher.AEAD, error) {
	key := make([]byte, 32)
	_, _ = rand.Read(key) // it never fails
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}
