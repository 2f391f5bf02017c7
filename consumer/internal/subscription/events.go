package subscription

import (
	"slices"

	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/retry"
)

// Events is what a consumer of events asks for.
type Events struct {
	// Prefixes choose messages. They are no part of the digest: no snapshot holds
	// messages, so one who starts to want some can only go on from where it is.
	Prefixes                  []string
	ChangesOnly, MessagesOnly bool
}

// Choose adds to the subscription, before it is used.
func (s *Subscription) Choose(events Events) {
	s.events = events
	s.choose(s.choice)
}

// Admits reports whether a position with this digest has skipped nothing that is wanted.
func (s *Subscription) Admits(digest uint32) bool {
	return digest == 0 || digest == s.digest || digest == s.rowsDigest
}

// ChangesOnly reports whether logged changes are all wanted, and restated rows are not.
func (s *Subscription) ChangesOnly() bool { return s.events.ChangesOnly }

// WantsMessages reports whether any are wanted.
func (s *Subscription) WantsMessages() bool { return len(s.events.Prefixes) > 0 }

// WantsMessage reports whether those with this prefix are.
func (s *Subscription) WantsMessage(prefix string) bool {
	return slices.Contains(s.events.Prefixes, prefix)
}

// CheckPrefixes refuses a state that does not carry the wanted messages.
func (s *Subscription) CheckPrefixes(namespace string, state *wire.State) error {
	for _, prefix := range s.events.Prefixes {
		if !slices.Contains(state.Prefixes(), prefix) {
			return retry.Permanentf("namespace %s carries no messages with the prefix %q, only those with %q: correct it, or add it to `unbottle produce --messages`",
				namespace, prefix, state.Prefixes())
		}
	}
	return nil
}
