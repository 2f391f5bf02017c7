// Cache serves prices from memory. A PUT writes to Postgres and answers once the
// change has come back through Kafka, so the client's next GET sees it.
//
//	curl -X PUT 'localhost:8080/prices/tea?cents=250'; curl localhost:8080/prices/tea
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer"
)

// prices is an unbottle.Handler.
type prices map[string]string

func (p prices) Insert(c unbottle.Change) error {
	var price struct{ Product, Cents string }
	err := c.After.ScanStruct(&price)
	p[price.Product] = price.Cents
	return err
}

func (p prices) Update(c unbottle.Change) error {
	if err := p.Delete(c); err != nil {
		return err
	}
	return p.Insert(c)
}

func (p prices) Delete(c unbottle.Change) error {
	product, err := c.Before.Text("product")
	if err == nil {
		delete(p, product)
	}
	return err
}

func (p prices) Truncate(unbottle.Change) error {
	clear(p)
	return nil
}

type service struct {
	db     *pgxpool.Pool
	stream *consumer.Consumer
	mu     sync.RWMutex
	prices prices
}

func (s *service) follow(ctx context.Context) {
	for txn, err := range s.stream.Transactions(ctx) {
		s.mu.Lock() // readers see whole transactions
		if err == nil {
			err = txn.Dispatch(s.prices)
		}
		if err != nil {
			log.Fatal(err)
		}
		s.mu.Unlock()
	}
}

// catchUp returns once the cache has all that is committed by now.
func (s *service) catchUp(ctx context.Context) error {
	var text string
	if err := s.db.QueryRow(ctx, "SELECT pg_current_wal_flush_lsn()").Scan(&text); err != nil {
		return err
	}
	lsn, err := unbottle.ParseLSN(text)
	if err != nil {
		return err
	}
	return s.stream.Wait(ctx, lsn)
}

func (s *service) put(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), 10*time.Second)
	defer cancel()
	_, err := s.db.Exec(ctx, "INSERT INTO prices VALUES ($1, $2) ON CONFLICT (product) DO UPDATE SET cents = $2",
		r.PathValue("product"), r.FormValue("cents"))
	if err == nil {
		err = s.catchUp(ctx)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
	}
}

func (s *service) get(w http.ResponseWriter, r *http.Request) {
	s.mu.RLock()
	cents, ok := s.prices[r.PathValue("product")]
	s.mu.RUnlock()
	if !ok {
		http.NotFound(w, r)
		return
	}
	fmt.Fprintln(w, cents)
}

func main() {
	config := consumer.Config{Tables: []string{"prices"}}
	flag.StringVar(&config.Registry, "registry", "zk://127.0.0.1:2181", "where to find the namespace")
	flag.StringVar(&config.Namespace, "namespace", "shop", "the database's published name")
	source := flag.String("source", "", "the database that has the table prices")
	listen := flag.String("listen", "127.0.0.1:8080", "the address to serve")
	flag.Parse()
	ctx, s := context.Background(), &service{prices: prices{}}
	var err error
	if s.db, err = pgxpool.New(ctx, *source); err != nil {
		log.Fatal(err)
	}
	if s.stream, err = consumer.Open(ctx, config); err != nil {
		log.Fatal(err)
	}
	go s.follow(ctx)
	if err := s.catchUp(ctx); err != nil { // so that it never serves from a cold cache
		log.Fatal(err)
	}
	http.HandleFunc("PUT /prices/{product}", s.put)
	http.HandleFunc("GET /prices/{product}", s.get)
	listener, err := net.Listen("tcp", *listen)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("http://%s\n", listener.Addr())
	log.Fatal(http.Serve(listener, nil))
}
