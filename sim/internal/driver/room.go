package driver

// Driver 580 makes room for streams in batches, and waits for the context's work whenever it adds one.
const (
	firstStreams      = 35
	firstGreenStreams = 40
	streamBatch       = 43
)

// streamRoom counts a context's or a green context's streams. A destroyed stream's place is used again.
type streamRoom struct{ used, size int }

func (r *streamRoom) take(wait func()) {
	if r.used >= r.size {
		wait()
		if r.used >= r.size { // another thread may have added a batch meanwhile
			r.size += streamBatch
		}
	}
	r.used++
}
