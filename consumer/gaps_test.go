package consumer

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
)

func TestWhatCannotGoWithEventsIsRefused(t *testing.T) {
	messages := []string{"a"}
	for want, config := range map[string]Config{
		"needs Messages":          {MessagesOnly: true},
		"neither Tables":          {MessagesOnly: true, Messages: messages, Tables: []string{"t"}},
		"cannot go with a Shard":  {Messages: messages, Shard: Shard{0, 2}},
		"delivers no snapshot":    {MessagesOnly: true, Messages: messages, Start: FromFreshSnapshot()},
		"would never be called":   {OnGap: func(context.Context, *unbottle.GapError) error { return nil }},
		"each prefix in full, as": {Messages: []string{"a*"}},
	} {
		config.Registry, config.Namespace = "kafka://127.0.0.1:1", "shop"
		_, err := config.validated()
		require.ErrorContains(t, err, want)
	}
}
