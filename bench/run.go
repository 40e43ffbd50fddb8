package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/cugo/cugo/bench/internal/plainc"
	"github.com/cugo/cugo/bench/internal/report"
	"github.com/cugo/cugo/core"
	"github.com/cugo/cugo/internal/testing/kernels"
	"github.com/cugo/cugo/sim"
)

// grace is how long a row that has run out of time gets to return.
const grace = 2 * time.Second

// machine is the device of either process.
type machine struct {
	dev     *core.Device
	kernels *kernels.Set
}

func openMachine() (m machine, err error) {
	if m.dev, err = core.OpenDevice(0); err != nil {
		return m, err
	}
	m.kernels, err = kernels.Load(m.dev)
	return m, errors.Join(err, plainc.Load())
}

// session is what the rows share.
type session struct {
	options
	machine
	partner *partner
	peers   *peers
	files   *checkpoint
}

// run measures the rows, and prints each as it ends.
func run(opts options, chosen []row, table io.Writer) ([]report.Row, error) {
	start := time.Now()
	ctx, cancel := context.WithTimeout(context.Background(), opts.runLimit)
	defer cancel()
	if opts.simulated {
		if err := sim.Enable(sim.Config{}); err != nil {
			return nil, err
		}
	}
	s := &session{options: opts, partner: startPartner(opts.simulated), files: new(checkpoint)}
	defer s.files.remove()
	defer func() { s.partner.stop() }()
	if !slices.ContainsFunc(chosen, func(r row) bool { return r.python }) {
		opts.python = ""
	}
	s.peers = startPeers(opts.python)
	defer s.peers.stop()
	var err error
	if s.machine, err = openMachine(); err != nil {
		return nil, err
	}
	version, err := core.DriverVersion()
	if err != nil {
		return nil, err
	}
	hardware := fmt.Sprintf("%s, driver API %d.%d, %d cores, %s", s.dev.Name(), version/1000, version%1000/10, runtime.NumCPU(), runtime.Version())
	_, _ = fmt.Fprintf(table, "%s\nmedian time of one operation, ± half the interquartile range, and the ratio to the first line\n", hardware)

	// The rows with Python go last, so that its imports overlap with the others.
	rows, met := make([]report.Row, len(chosen)), 0
	openPeers := sync.OnceFunc(func() {
		_, _ = fmt.Fprintf(table, "Python, asked at %.1f s: %s\n", time.Since(start).Seconds(), s.peers.open(ctx))
	})
	for _, python := range []bool{false, true} {
		for i, r := range chosen {
			if r.python != python {
				continue
			}
			if python {
				openPeers()
			}
			rows[i] = s.attempt(ctx, r)
			rows[i].Hardware = hardware
			if rows[i].Judge(); rows[i].Met {
				met++
			}
			_, _ = io.WriteString(table, rows[i].Text())
		}
	}
	_, _ = fmt.Fprintf(table, "%d of %d rows met, in %.1f s\n", met, len(rows), time.Since(start).Seconds())
	return rows, nil
}

// attempt runs a row. One that is stuck in the driver is left behind.
func (s *session) attempt(ctx context.Context, r row) report.Row {
	result := report.Row{Name: r.name, Work: r.work, Figures: []report.Figure{}, Checks: slices.Clone(r.checks)}
	if ctx.Err() != nil {
		result.Error = "the run's time was up"
		return result
	}
	if r.fresh {
		s.replacePartner()
	}
	limit := s.rowLimit
	if r.slow {
		limit *= slowFactor
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	t := &trial{session: *s, ctx: ctx}
	done := make(chan error, 1)
	go func() { done <- t.do(r.measure) }()
	deadline, _ := ctx.Deadline()
	select {
	case err := <-done:
		result.Figures, result.Notes = append(result.Figures, t.figures...), t.notes
		if err == nil {
			return result
		}
		result.Error = err.Error()
	case <-time.After(time.Until(deadline) + grace):
		result.Error = "it ran out of time, and did not return"
	}
	s.replacePartner() // it may be halfway through anything
	return result
}

func (s *session) replacePartner() {
	s.partner.stop()
	s.partner = startPartner(s.simulated)
}
