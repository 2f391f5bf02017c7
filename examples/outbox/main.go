// Outbox posts an application's events to a webhook, many at once but in order for each subject.
// After a crash some come again, with the same Idempotency-Key. Further copies stand by.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer"
)

// read returns no text for what announces nothing, such as the deletion of an old row.
func read(event unbottle.Event) (text string, err error) {
	if message, ok := event.(unbottle.Message); ok {
		text = string(message.Content)
	} else if change, ok := event.(unbottle.Change); ok && change.Op == unbottle.Insert {
		err = change.After.Scan("event", &text)
	}
	return text, err
}

func subject(event unbottle.Event) ([]string, error) {
	text, err := read(event)
	if text == "" {
		return nil, err
	}
	var parsed struct{ Subject string }
	err = json.Unmarshal([]byte(text), &parsed)
	return []string{parsed.Subject}, err
}

func idempotencyKey(txn *unbottle.Transaction, event unbottle.Event) string {
	if message, ok := event.(unbottle.Message); ok {
		return txn.MessageIdempotencyKey(message)
	}
	return txn.IdempotencyKey(event.(unbottle.Change))
}

func each(txn *unbottle.Transaction, do func(key, text string) error) error {
	for event, err := range txn.Events() {
		text, unreadable := read(event)
		if err = errors.Join(err, unreadable); err == nil && text != "" {
			err = do(idempotencyKey(txn, event), text)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func post(ctx context.Context, url, key, text string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(text))
	if err != nil {
		return err
	}
	request.Header = http.Header{"Content-Type": {"application/json"}, "Idempotency-Key": {key}}
	response, err := (&http.Client{Timeout: 10 * time.Second}).Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("the webhook answered %s", response.Status)
	}
	return nil
}

// setAside prints the events of a transaction that keeps failing. Keep that output.
func setAside(_ context.Context, txn *unbottle.Transaction, cause error) error {
	out := json.NewEncoder(os.Stdout)
	return each(txn, func(key, text string) error { return out.Encode([]string{key, text, cause.Error()}) })
}

func main() {
	config := consumer.Config{Tables: []string{"outbox"}, Messages: []string{"outbox"}, ChangesOnly: true, Group: "outbox"}
	options := consumer.ParallelOptions{Workers: 32, Keys: subject, SetAside: setAside}
	flag.StringVar(&config.Registry, "registry", "zk://127.0.0.1:2181", "where to find the namespace")
	flag.StringVar(&config.Namespace, "namespace", "shop", "the database's published name")
	flag.IntVar(&options.Retries, "retries", 100, "how often to try again before events are set aside")
	url := flag.String("webhook", "http://127.0.0.1:8080", "where to post")
	flag.Parse()
	c, err := consumer.Open(context.Background(), config)
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal(c.Parallel(context.Background(), options, func(ctx context.Context, txn *unbottle.Transaction) error {
		return each(txn, func(key, text string) error { return post(ctx, *url, key, text) })
	}))
}
