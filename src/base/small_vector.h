#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <vector>

namespace rabbet {

// A vector whose first `kInline` elements need no allocation. Each new shape makes and drops tens
// of thousands of short lists. Unlike std::vector's, the elements move when the vector does.
template <class T, size_t kInline = 4>
class SmallVector {
 public:
  using value_type = T;
  using iterator = T*;
  using const_iterator = const T*;

  SmallVector() {}  // NOLINT(modernize-use-equals-default): the union has no default.
  explicit SmallVector(size_t size, const T& value = T()) : SmallVector() { resize(size, value); }
  template <std::forward_iterator Iterator>
  SmallVector(Iterator first, Iterator last) : SmallVector() {
    append(first, last);
  }
  SmallVector(std::initializer_list<T> items) : SmallVector(items.begin(), items.end()) {}
  SmallVector(const SmallVector& other) : SmallVector(other.begin(), other.end()) {}
  SmallVector(SmallVector&& other) noexcept { take(other); }
  ~SmallVector() { release(); }

  SmallVector& operator=(const SmallVector& other) {
    if (this == &other) return *this;
    clear();
    append(other.begin(), other.end());
    return *this;
  }
  SmallVector& operator=(SmallVector&& other) noexcept {
    if (this == &other) return *this;
    release();
    take(other);
    return *this;
  }
  operator std::vector<T>() const { return {begin(), end()}; }
  bool operator==(const SmallVector& other) const {
    return std::equal(begin(), end(), other.begin(), other.end());
  }

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* data() { return data_; }
  const T* data() const { return data_; }
  T* begin() { return data_; }
  const T* begin() const { return data_; }
  T* end() { return data_ + size_; }
  const T* end() const { return data_ + size_; }
  T& operator[](size_t i) { return data_[i]; }
  const T& operator[](size_t i) const { return data_[i]; }
  T& back() { return data_[size_ - 1]; }
  const T& back() const { return data_[size_ - 1]; }

  void reserve(size_t capacity) {
    if (capacity > capacity_) grow(capacity);
  }
  void push_back(T item) {
    reserve(size_ + 1);
    std::construct_at(end(), std::move(item));
    ++size_;
  }
  // The items must lie elsewhere.
  template <class Iterator>
  void append(Iterator first, Iterator last) {
    reserve(size_ + std::distance(first, last));
    for (; first != last; ++first, ++size_) std::construct_at(end(), *first);
  }
  void resize(size_t size, const T& value = T()) {
    reserve(size);
    for (; size_ < size; ++size_) std::construct_at(end(), value);
    while (size_ > size) pop_back();
  }
  void pop_back() { std::destroy_at(data_ + --size_); }
  void erase(T* position) {
    std::move(position + 1, end(), position);
    pop_back();
  }
  void clear() {
    std::destroy(begin(), end());
    size_ = 0;
  }

 private:
  [[gnu::noinline]] void grow(size_t least) {
    const size_t size = size_, capacity = std::max(least, 2 * capacity_);
    T* block = std::allocator<T>().allocate(capacity);
    std::uninitialized_move(begin(), end(), block);
    release();
    data_ = block;
    size_ = size;
    capacity_ = capacity;
  }

  // Leaves it empty and inline.
  void release() {
    clear();
    if (data_ != inline_) std::allocator<T>().deallocate(data_, capacity_);
    data_ = inline_;
    capacity_ = kInline;
  }

  // This one must be empty and inline, and the other is left so.
  void take(SmallVector& other) {
    size_ = other.size_;
    if (other.data_ == other.inline_) {
      for (size_t i = 0; i < size_; ++i) std::construct_at(data_ + i, std::move(other[i]));
      other.clear();
    } else {
      data_ = other.data_;
      capacity_ = other.capacity_;
      other.data_ = other.inline_;
      other.size_ = 0;
      other.capacity_ = kInline;
    }
  }

  T* data_ = inline_;
  size_t size_ = 0, capacity_ = kInline;
  union {
    T inline_[kInline];
  };
};

}  // namespace rabbet
