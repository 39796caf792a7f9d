// Small Llama files with seeded random weights and tied embeddings.
#pragma once

#include "ggml-cpp.h"
#include "support.h"

constexpr int WIDTH = 256;
constexpr int VOCABULARY = 320;

class ModelFiles {
  public:
    // With `experts` of 0 the model is dense.
    static ModelFiles llama(uint32_t experts) {
        ModelFiles files;
        gguf_context * keys = files.keys.get();
        gguf_set_val_str(keys, "tokenizer.ggml.model", "none");
        gguf_set_val_f32(keys, "llama.attention.layer_norm_rms_epsilon", 1e-5F);
        for (const auto & [key, value] : {std::pair<std::string, uint32_t>{"vocab_size", VOCABULARY},
                                          {"context_length", 512},
                                          {"embedding_length", WIDTH},
                                          {"feed_forward_length", WIDTH},
                                          {"block_count", 2},
                                          {"attention.head_count", 4},
                                          {"attention.head_count_kv", 2},
                                          {"expert_count", experts},
                                          {"expert_used_count", experts}}) {
            gguf_set_val_u32(keys, ("llama." + key).c_str(), value);
        }
        files.add("token_embd.weight", GGML_TYPE_Q6_K, WIDTH, VOCABULARY);
        files.add("output_norm.weight", GGML_TYPE_F32, WIDTH, 1);
        for (const std::string layer : {"blk.0.", "blk.1."}) {
            files.add(layer + "attn_norm.weight", GGML_TYPE_F32, WIDTH, 1);
            files.add(layer + "ffn_norm.weight", GGML_TYPE_F32, WIDTH, 1);
            files.add(layer + "attn_q.weight", GGML_TYPE_Q4_K, WIDTH, WIDTH);
            files.add(layer + "attn_k.weight", GGML_TYPE_F16, WIDTH, WIDTH / 2);
            files.add(layer + "attn_v.weight", GGML_TYPE_Q8_0, WIDTH, WIDTH / 2);
            files.add(layer + "attn_output.weight", GGML_TYPE_Q5_K, WIDTH, WIDTH);
            for (const char * name : {"ffn_gate", "ffn_up", "ffn_down"}) {
                const char * suffix = experts > 0 ? "_exps.weight" : ".weight";
                files.add(layer + name + suffix, GGML_TYPE_Q4_0, WIDTH, WIDTH, std::max(experts, 1U));
            }
            if (experts > 0) {
                files.add(layer + "ffn_gate_inp.weight", GGML_TYPE_F32, WIDTH, experts);
            }
        }
        return files;
    }

    static ModelFiles adapter() {
        ModelFiles files;
        gguf_set_val_str(files.keys.get(), "general.type", "adapter");
        gguf_set_val_str(files.keys.get(), "adapter.type", "lora");
        gguf_set_val_f32(files.keys.get(), "adapter.lora.alpha", 16);
        for (const std::string name : {"blk.0.attn_q.weight", "blk.1.ffn_up.weight"}) {
            files.add(name + ".lora_a", GGML_TYPE_F16, WIDTH, 8);
            files.add(name + ".lora_b", GGML_TYPE_F32, 8, WIDTH);
        }
        return files;
    }

    // Gives the first file's path.
    std::string write(const std::string & stem, size_t parts = 1) const {
        const auto path = [&](size_t part) {
            return stem + "-0000" + std::to_string(part + 1) + "-of-0000" + std::to_string(parts) + ".gguf";
        };
        for (size_t part = 0; part < parts; part++) {
            const gguf_context_ptr file(gguf_init_empty());
            gguf_set_kv(file.get(), keys.get());
            gguf_set_val_u16(file.get(), "split.no", part);
            gguf_set_val_u16(file.get(), "split.count", parts);
            gguf_set_val_i32(file.get(), "split.tensors.count", static_cast<int32_t>(tensors.size()));
            for (size_t index = part; index < tensors.size(); index += parts) {
                gguf_add_tensor(file.get(), tensors[index]);
            }
            check(gguf_write_to_file(file.get(), path(part).c_str(), false), path(part) + " is written");
        }
        return path(0);
    }

  private:
    ModelFiles() { gguf_set_val_str(keys.get(), "general.architecture", "llama"); }

    void add(const std::string & name, ggml_type type, int64_t length, int64_t rows, int64_t matrices = 1) {
        ggml_tensor * tensor = ggml_new_tensor_3d(memory.get(), type, length, rows, matrices);
        ggml_set_name(tensor, name.c_str());
        const float deviation = rows == 1 ? 1 : 0.7F / std::sqrt(static_cast<float>(length));
        const Bytes bytes = normal_rows(type, length, rows * matrices, deviation, random);
        std::memcpy(tensor->data, bytes.data(), bytes.size());
        tensors.push_back(tensor);
    }

    std::mt19937 random{1};
    gguf_context_ptr keys{gguf_init_empty()};
    ggml_context_ptr memory{ggml_init({size_t{8} << 20, nullptr, false})};
    std::vector<ggml_tensor *> tensors;
};
