package driver

import cu "github.com/cugo/cugo/bindings"

// A greenContext has all of a device's multiprocessors, and its streams work in the primary context.
type greenContext struct {
	device *device
	room   streamRoom
}

type resourceDesc struct{}

func (c call) deviceGetDevResource(ordinal cu.Device, out *cu.DevResource, kind cu.DevResourceType) {
	c.device(ordinal)
	given(out)
	need(kind == cu.DevResourceTypeSm, cu.ErrNotSupported)
	*out = cu.DevResource{Type: kind}
	out.Sm().SmCount = multiprocessors
}

func (c call) devResourceGenerateDesc(out *cu.DevResourceDesc, resources *cu.DevResource, n uint32) {
	given(out)
	valid(n > 0)
	need(n == 1 && given(resources).Type == cu.DevResourceTypeSm && resources.Sm().SmCount == multiprocessors, cu.ErrNotSupported)
	*out = cu.DevResourceDesc(c.add(resourceDesc{}))
}

func (c call) greenCtxCreate(out *cu.GreenCtx, desc cu.DevResourceDesc, ordinal cu.Device, flags uint32) {
	dev := c.device(ordinal)
	dev.healthy()
	given(out)
	lookup[resourceDesc](c.Driver, desc, cu.ErrInvalidValue)
	valid(flags == uint32(cu.GreenCtxDefaultStream))
	dev.primary.drain()
	dev.primary.retains++
	*out = cu.GreenCtx(c.add(&greenContext{device: dev, room: streamRoom{size: firstGreenStreams}}))
}

func (c call) green(h cu.GreenCtx) *greenContext {
	return lookup[*greenContext](c.Driver, h, cu.ErrInvalidContext)
}

func (c call) greenCtxDestroy(h cu.GreenCtx) {
	dev := c.green(h).device
	delete(c.objects, uintptr(h))
	c.primaryRelease(cu.Device(dev.ordinal))
}

func (c call) greenCtxStreamCreate(out *cu.Stream, h cu.GreenCtx, flags uint32, priority int32) {
	g := c.green(h)
	g.device.healthy()
	given(out)
	valid(flags == uint32(cu.StreamNonBlocking))
	g.room.take(g.device.primary.drain)
	c.addStream(out, g.device.primary, &g.room, flags, priority).green = h
}
