import CGanymede
import Foundation

/// A Jupyter server inside the app. It runs until `stop`, whether or not you keep it.
public final class Server: Sendable {
    let handle: Handle
    private let subscribers = Subscribers()
    /// So that a resume cannot overtake the suspend before it.
    private let switching = DispatchQueue(label: "ganymede.switching", qos: .userInitiated)

    public static var version: String { text(ganymede_version()) }

    /// Returns once the server listens. `bundle` is the folder that `ganymede bundle` wrote, or on a phone the
    /// Python home that it was added to. `libpython` is for a Python that is neither there nor linked in.
    public static func start(
        _ settings: Settings = Settings(), bundle: URL, libpython: URL? = nil
    ) async throws -> Server {
        let config = try settings.jsonText()
        return try await blocking {
            try checked { ganymede_runtime_locate(bundle.path, libpython?.path, $0) }
            return Server(Handle(pointer: try checked { ganymede_server_start(config, $0) }))
        }
    }

    private init(_ handle: Handle) {
        self.handle = handle
        let context = Unmanaged.passRetained(subscribers).toOpaque()
        ganymede_server_observe(handle.pointer, context) { context, json in
            Unmanaged<Subscribers>.fromOpaque(context!).takeUnretainedValue().tell(text(json))
        }
    }

    /// With the token, as in `http://127.0.0.1:41234/?token=...`.
    public var url: URL { URL(string: text(ganymede_server_url(handle.pointer)))! }

    /// What happens from now until the server stops. Each use gives a stream of its own, and the first also has
    /// the warnings from before it.
    public var events: AsyncStream<Event> { subscribers.add() }

    /// The app is going to the background. Whether all was saved in time.
    @discardableResult
    public func suspend(seconds: Double) async -> Bool {
        let deadline = ContinuousClock.now + .seconds(seconds > 0 ? min(seconds, 1e9) : 0)
        let isSaved = try? await blocking(on: switching) {
            ganymede_server_suspend(self.handle.pointer, (deadline - .now) / .seconds(1)) == 0
        }
        return isSaved == true
    }

    /// The app is back. Returns once the server listens.
    public func resume() async throws {
        try await blocking(on: switching) { _ = try checked { ganymede_server_resume(self.handle.pointer, $0) } }
    }

    /// Shuts that kind's kernels down, and takes it off the list.
    public func unregister(_ name: String) async throws {
        try await blocking { _ = try checked { ganymede_kernel_unregister(self.handle.pointer, name, $0) } }
    }

    /// Shuts the kernels down, saves, and stops. It may be repeated.
    public func stop() async {
        try? await blocking { ganymede_server_stop(self.handle.pointer) }
        if subscribers.finish() { Unmanaged.passUnretained(subscribers).release() }
    }
}

private final class Subscribers: Sendable {
    private struct State {
        var streams: [UUID: AsyncStream<Event>.Continuation] = [:]
        /// Nil once somebody has subscribed.
        var earlyWarnings: [Event]? = []
        var isFinished = false
    }

    private static let eventsKept = 10_000
    private static let earlyWarningsKept = 100
    private let state = Locked(State())

    func add() -> AsyncStream<Event> {
        let (stream, continuation) = AsyncStream<Event>.makeStream(bufferingPolicy: .bufferingNewest(Self.eventsKept))
        let id = UUID()
        let isFinished = state.with { state in
            for warning in state.earlyWarnings ?? [] { continuation.yield(warning) }
            state.earlyWarnings = nil
            if !state.isFinished { state.streams[id] = continuation }
            return state.isFinished
        }
        continuation.onTermination = { [state] _ in state.with { $0.streams[id] = nil } }
        if isFinished { continuation.finish() }
        return stream
    }

    func tell(_ json: String) {
        guard let event = Event(jsonText: json) else { return }
        let streams = state.with { state in
            if case .warning = event, let early = state.earlyWarnings {
                state.earlyWarnings = (early + [event]).suffix(Self.earlyWarningsKept)
            }
            return Array(state.streams.values)
        }
        for stream in streams { stream.yield(event) }
        if streams.isEmpty, case .warning(let message) = event {
            try? FileHandle.standardError.write(contentsOf: Data("\(message)\n".utf8))
        }
    }

    /// True the first time.
    func finish() -> Bool {
        let (wasFinished, streams) = state.with { state in
            defer { state.isFinished = true }
            return (state.isFinished, Array(state.streams.values))
        }
        for stream in streams { stream.finish() }
        return !wasFinished
    }
}
