package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/user"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/cugo/cugo/store"
)

const socketHelp = `  --socket PATH       the store's socket (default $CUGO_STORE, or else one that is
                      private to this user)
`

const serveHelp = `Usage: cugo serve [--socket PATH] [--replace] [--metrics ADDR] [--allow-user USER]

Runs the store, which keeps named tensors on the GPU for other processes. It
holds only names and file descriptors, and never loads the driver. It logs to
standard error, and ends cleanly on SIGTERM or SIGINT.

Flags:
` + socketHelp + `  --replace           take over from the server that is running, with no entry
                      lost and no client refused
  --metrics ADDR      serve Prometheus metrics at /metrics, on an address such
                      as localhost:9400
  --allow-user USER   admit another user, by name or id, or "all"; may be repeated
`

func serve(ctx context.Context, args []string) error {
	flags := newFlags()
	socket, metrics := flags.String("socket", "", ""), flags.String("metrics", "", "")
	opts := store.ListenOptions{Logger: slog.New(slog.NewTextHandler(os.Stderr, nil))}
	flags.BoolVar(&opts.Replace, "replace", false, "")
	var allowed []string
	flags.Func("allow-user", "", func(text string) error {
		if id, err := strconv.ParseUint(text, 10, 32); err == nil {
			text = fmt.Sprint(id)
		} else if text != "all" {
			found, err := user.Lookup(text)
			if err != nil {
				return err
			}
			text = found.Uid
		}
		allowed = append(allowed, text)
		opts.AllowUser = func(uid int) bool {
			return slices.Contains(allowed, "all") || slices.Contains(allowed, fmt.Sprint(uid))
		}
		return nil
	})
	if _, err := parseFlags(flags, args, 0); err != nil {
		return err
	}

	// The server that is to be replaced may have the address. Any other trouble is found before it is disturbed.
	var web net.Listener
	var err error
	if *metrics != "" {
		if web, err = net.Listen("tcp", *metrics); err != nil && (!opts.Replace || !errors.Is(err, syscall.EADDRINUSE)) {
			return fmt.Errorf("--metrics: %w", err)
		}
	}
	server, err := store.Listen(ctx, *socket, opts)
	if errors.Is(err, syscall.EADDRINUSE) {
		return fmt.Errorf("%w; use --replace to take over from it", err)
	} else if err != nil {
		return err
	}
	if *metrics != "" {
		go serveMetrics(web, *metrics, server, opts.Logger)
	}
	select {
	case <-ctx.Done():
	case <-server.Done():
	}
	return server.Close()
}

// serveMetrics lasts as long as the process. If web is nil it first waits for the address to be free.
func serveMetrics(web net.Listener, address string, server *store.Server, log *slog.Logger) {
	for tries := 1; web == nil; tries++ {
		time.Sleep(50 * time.Millisecond)
		var err error
		if web, err = net.Listen("tcp", address); err != nil && tries == 100 {
			log.Warn("no metrics are served until the address is free", "error", err)
		}
	}
	log.Info("serving metrics", "address", web.Addr().String())
	registry, mux := prometheus.NewRegistry(), http.NewServeMux()
	registry.MustRegister(collector{server})
	mux.Handle("/metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	const limit = 10 * time.Second
	log.Error("no more metrics are served", "error", (&http.Server{Handler: mux, ReadTimeout: limit, WriteTimeout: limit}).Serve(web))
}

type collector struct{ server *store.Server }

func entryGauge(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("cugo_store_entry_"+name, help, []string{"name", "device"}, nil)
}

var (
	entriesMetric  = prometheus.NewDesc("cugo_store_entries", "Entries that the store has.", nil, nil)
	requestsMetric = prometheus.NewDesc("cugo_store_requests_total", "Requests of admitted users.", []string{"op"}, nil)
	bytesMetric    = entryGauge("bytes", "Size of the current version's tensors.")
	versionMetric  = entryGauge("version", "Number of the current version.")
	readersMetric  = entryGauge("readers", "Readers that have the current version open.")
)

// Describe implements prometheus.Collector.
func (collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{entriesMetric, requestsMetric, bytesMetric, versionMetric, readersMetric} {
		out <- desc
	}
}

// Collect implements prometheus.Collector.
func (c collector) Collect(out chan<- prometheus.Metric) {
	stats := c.server.Stats()
	out <- prometheus.MustNewConstMetric(entriesMetric, prometheus.GaugeValue, float64(len(stats.Entries)))
	for op, count := range stats.Requests {
		out <- prometheus.MustNewConstMetric(requestsMetric, prometheus.CounterValue, float64(count), op)
	}
	for _, e := range stats.Entries {
		for desc, value := range map[*prometheus.Desc]int{bytesMetric: e.Size, versionMetric: e.Version, readersMetric: e.Readers} {
			out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), e.Name, e.Device.String())
		}
	}
}
