import Foundation

/// A kernel in Swift. Write `execute`, and any of the rest. Each run has an instance, which is given one
/// request at a time. An interrupt cancels the task of the request that is being answered.
public protocol Kernel: Sendable {
    /// Runs a cell. What it returns is the result, and what it throws is the error.
    func execute(_ code: String, in request: Request) async throws -> Output?

    /// What may replace the word before the cursor.
    func complete(_ word: String, in request: Request) async throws -> [String]

    /// What to show about the word at the cursor.
    func inspect(_ word: String, in request: Request) async throws -> Output?

    /// Whether a console should run this, rather than take another line.
    func isComplete(_ code: String, in request: Request) async throws -> Bool?

    /// A client has opened, used or closed a comm. Throw to refuse one that it opens.
    func receive(_ message: CommMessage, in request: Request) async throws

    /// The run is over, for whatever reason.
    func close() async
}

extension Kernel {
    public func complete(_ word: String, in request: Request) -> [String] { [] }
    public func inspect(_ word: String, in request: Request) -> Output? { nil }
    public func isComplete(_ code: String, in request: Request) -> Bool? { nil }
    public func close() {}

    public func receive(_ message: CommMessage, in request: Request) throws {
        if message.kind == .open { throw KernelError("NotSupported", "This kernel takes no comms.") }
    }
}

/// An error in the user's code, shown as `name: message`.
public struct KernelError: Error, Equatable {
    public var name: String
    public var message: String
    /// Lines to show in place of that.
    public var traceback: [String]

    public init(_ name: String, _ message: String = "", traceback: [String] = []) {
        self.name = name
        self.message = message
        self.traceback = traceback
    }
}

/// Something to show, by MIME type: `"some text"`, or `["text/html": "<b>1</b>", "text/plain": "1"]`.
public struct Output: Codable, Sendable, Equatable, ExpressibleByStringInterpolation, ExpressibleByDictionaryLiteral {
    public var data: [String: JSON]
    public var metadata: [String: JSON] = [:]

    public init(data: [String: JSON]) { self.data = data }
    public init(_ text: String) { data = ["text/plain": .string(text)] }
    public init(stringLiteral text: String) { self.init(text) }
    public init(dictionaryLiteral pairs: (String, JSON)...) { data = Dictionary(pairs) { $1 } }

    /// A file's bytes, which Jupyter takes as JSON, text or base64, by their type.
    public init(_ bytes: Data, type: String) {
        let text = JSON.string(String(decoding: bytes, as: UTF8.self))
        if type.hasSuffix("/json") || type.hasSuffix("+json") {
            data = [type: (try? JSONDecoder().decode(JSON.self, from: bytes)) ?? text]
        } else if type.hasPrefix("text/") || type.hasSuffix("xml") || type.hasSuffix("/javascript") {
            data = [type: text]
        } else {
            data = [type: .string(bytes.base64EncodedString())]
        }
    }

    var content: [String: JSON] { ["data": .object(data), "metadata": .object(metadata)] }
}

/// The request that is being answered, and the way to the kernel's clients. It may be kept and used later.
/// Its methods wait while the server has too much of this kernel's to read, and throw if the task is cancelled.
public struct Request: Sendable {
    public let message: Message
    let run: KernelRun

    public var launch: Launch { run.launch }

    /// Whether a Restore is running this cell again.
    public var isRestoring: Bool { message.metadata["restoring"] == true }

    public func print(_ text: String, terminator: String = "\n", stderr: Bool = false) async throws {
        let content: JSON = ["name": stderr ? "stderr" : "stdout", "text": .string(text + terminator)]
        try await publish(Message("stream", content))
    }

    public func display(_ output: Output, id: String? = nil, update: Bool = false) async throws {
        var content = output.content
        content["transient"] = id.map { ["display_id": .string($0)] }
        try await publish(Message(update ? "update_display_data" : "display_data", .object(content)))
    }

    public func input(_ prompt: String = "", password: Bool = false) async throws -> String {
        try await run.ask(Message("input_request", ["prompt": .string(prompt), "password": .bool(password)]))
    }

    public func openComm(
        _ target: String, data: JSON = [:], buffers: [Data] = [], metadata: JSON = [:]
    ) async throws -> Comm {
        let comm = Comm(id: UUID().uuidString, target: target, run: run)
        let content: JSON = ["comm_id": .string(comm.id), "target_name": .string(target), "data": data]
        try await publish(Message("comm_open", content, metadata: metadata, buffers: buffers))
        return comm
    }

    /// Any other message on iopub, such as clear_output.
    public func publish(_ message: Message) async throws {
        try await run.publish(message)
    }

    /// Adds lines to the kernel's log. The error of a crash shows the last of them.
    public func log(_ text: String) { run.log(text) }

    /// Ends the run, because the platform took its engine or that crashed.
    public func endRun(_ ending: Ending) { run.end(ending) }
}

/// A channel between the kernel and a client, such as a widget's.
public struct Comm: Sendable {
    public let id: String
    public let target: String
    let run: KernelRun

    public func send(_ data: JSON = [:], buffers: [Data] = []) async throws {
        try await run.publish(Message("comm_msg", ["comm_id": .string(id), "data": data], buffers: buffers))
    }

    public func close(_ data: JSON = [:]) async throws {
        try await run.publish(Message("comm_close", ["comm_id": .string(id), "data": data]))
    }
}

public struct CommMessage: Sendable {
    public enum Kind: String, Sendable {
        case open = "comm_open"
        case message = "comm_msg"
        case close = "comm_close"
    }

    public let kind: Kind
    public let comm: Comm
    public let data: JSON
    public let buffers: [Data]
}
