package kafkaio

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// creations lets topics that are wanted at the same time share a request. A broker answers
// one after another, and the controller takes about 25 ms over each, whatever its size.
type creations struct {
	sending sync.Mutex

	mu   sync.Mutex
	open *sharedRequest // that more topics can join
}

type sharedRequest struct {
	request  *kmsg.CreateTopicsRequest
	sent     sync.Once
	response *kmsg.CreateTopicsResponse
	err      error
}

// request returns the answer for one topic. A shared request runs under one of its callers' contexts.
func (c *creations) request(ctx context.Context, client kmsg.Requestor, topic kmsg.CreateTopicsRequestTopic, validateOnly bool) (
	answer kmsg.CreateTopicsResponseTopic, err error,
) {
	shared := c.join(topic, validateOnly)
	shared.sent.Do(func() {
		c.sending.Lock()
		defer c.sending.Unlock()
		c.close(shared)
		shared.response, shared.err = shared.request.RequestWith(ctx, client)
	})
	if shared.err != nil {
		return answer, shared.err
	}
	for _, answer := range shared.response.Topics {
		if answer.Topic == topic.Topic {
			return answer, nil
		}
	}
	return answer, errors.New("the broker did not answer for it")
}

func (c *creations) join(topic kmsg.CreateTopicsRequestTopic, validateOnly bool) *sharedRequest {
	c.mu.Lock()
	defer c.mu.Unlock()
	isSame := func(other kmsg.CreateTopicsRequestTopic) bool { return other.Topic == topic.Topic }
	if c.open == nil || c.open.request.ValidateOnly != validateOnly || slices.ContainsFunc(c.open.request.Topics, isSame) {
		c.open = &sharedRequest{request: kmsg.NewPtrCreateTopicsRequest()}
		c.open.request.ValidateOnly = validateOnly
	}
	c.open.request.Topics = append(c.open.request.Topics, topic)
	return c.open
}

func (c *creations) close(shared *sharedRequest) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open == shared {
		c.open = nil
	}
}
