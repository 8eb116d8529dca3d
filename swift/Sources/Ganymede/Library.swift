// The C library, with its blocking calls and its callbacks made fit for Swift's concurrency.

import CGanymede
import Foundation

typealias ErrorOut = UnsafeMutablePointer<UnsafeMutablePointer<CChar>?>

/// Throws the message that `call` leaves in its `error_out`.
@discardableResult
func checked<T>(_ call: (ErrorOut) -> T) throws -> T {
    var error: UnsafeMutablePointer<CChar>?
    let result = call(&error)
    guard let error else { return result }
    defer { ganymede_string_free(error) }
    throw GanymedeError(description: String(cString: error))
}

/// Swift's own threads are few, and must never wait.
func blocking<T: Sendable>(
    on queue: DispatchQueue = .global(qos: .userInitiated), _ work: @escaping @Sendable () throws -> T
) async throws -> T {
    try await withCheckedThrowingContinuation { continuation in
        queue.async { continuation.resume(with: Result(catching: work)) }
    }
}

final class Locked<Value>: @unchecked Sendable {
    private let lock = NSLock()
    private var value: Value

    init(_ value: Value) { self.value = value }

    func with<T>(_ body: (inout Value) -> T) -> T {
        lock.lock()
        defer { lock.unlock() }
        return body(&value)
    }
}

enum Callback: Sendable {
    case start(kernelID: String, launchJSON: String)
    case send(kernelID: String, channel: String, json: String)
    case stop(kernelID: String)
    case release
}

/// A server's handle, which is safe to use from any thread, for good.
struct Handle: @unchecked Sendable {
    let pointer: OpaquePointer?

    /// False if the run is over, and nil if its queue is full.
    func offer(_ runID: String, _ channel: String, _ json: String) throws -> Bool? {
        switch Int(ganymede_kernel_deliver(pointer, runID, channel, json)) {
        case GANYMEDE_QUEUED: true
        case GANYMEDE_NOT_RUNNING: false
        case GANYMEDE_QUEUE_FULL: nil
        case GANYMEDE_TOO_LARGE: throw GanymedeError(description: "A message is at most 256 MiB.")
        default: throw GanymedeError(description: "There is no channel named \(channel).")
        }
    }

    /// Waits while the run's queue is full. False if the run is over.
    @discardableResult
    func deliver(_ runID: String, _ channel: String, _ json: String) async throws -> Bool {
        while true {
            if let isQueued = try offer(runID, channel, json) { return isQueued }
            // A task of its own, since an interrupted cell must still get its reply through.
            await Task { try? await Task.sleep(nanoseconds: 10_000_000) }.value
        }
    }

    func log(_ runID: String, _ text: String, source: String = "stderr") {
        ganymede_kernel_log(pointer, runID, source, text)
    }

    func end(_ runID: String, _ ending: Ending) {
        ganymede_kernel_ended(pointer, runID, ending.rawValue)
    }

    /// Fails the launch if it cannot be read, as when its folder's name is not valid Unicode.
    func readLaunch(_ json: String, of kernelID: String) -> Launch? {
        do {
            return try Launch(jsonText: json)
        } catch {
            log(kernelID, "The launch cannot be read: \(error)")
            end(kernelID, .exited)
            return nil
        }
    }

    /// `hear` is called on the server's thread, and must only pass the callback on.
    func register(_ specJSON: String, hear: @escaping @Sendable (Callback) -> Void) async throws {
        try await blocking {
            let context = Unmanaged.passRetained(Listener(hear))
            var table = GanymedeKernelCallbacks(
                ctx: context.toOpaque(),
                start: { context, id, launch in
                    Listener.of(context).hear(.start(kernelID: text(id), launchJSON: text(launch)))
                    return 0
                },
                send: { context, id, channel, json in
                    Listener.of(context).hear(.send(kernelID: text(id), channel: text(channel), json: text(json)))
                },
                stop: { context, id in Listener.of(context).hear(.stop(kernelID: text(id))) },
                release: { context in Unmanaged<Listener>.fromOpaque(context!).takeRetainedValue().hear(.release) }
            )
            do {
                try checked { ganymede_kernel_register(pointer, specJSON, &table, $0) }
            } catch {
                context.release()
                throw error
            }
        }
    }
}

private final class Listener {
    let hear: (Callback) -> Void

    init(_ hear: @escaping (Callback) -> Void) { self.hear = hear }

    static func of(_ context: UnsafeMutableRawPointer?) -> Listener {
        Unmanaged.fromOpaque(context!).takeUnretainedValue()
    }
}

func text(_ pointer: UnsafePointer<CChar>?) -> String {
    pointer.map { String(cString: $0) } ?? ""
}
